#include "address_book.hpp"

#include <algorithm>
#include <base/fail.hpp>
#include <base/ip.hpp>
#include <base/text.hpp>

namespace bmi::classic {
namespace {

/// A program that counts no references may go on naming a peer that has gone, but not for ever.
constexpr std::size_t departed_kept = 4096;

}  // namespace

AddressBook::Entry& AddressBook::add(PeerId peer, std::string_view name) {
  if (Entry* const known = find(peer)) return *known;
  const auto addresses = parse_addresses(name);
  return entries_[peer] = {std::string(name), addresses ? addresses->front().host : std::string(name)};
}

AddressBook::Entry* AddressBook::find(PeerId peer) {
  const auto found = entries_.find(peer);
  return found == entries_.end() ? nullptr : &found->second;
}

bool AddressBook::drop(PeerId peer) {
  const auto entry = entries_.extract(peer);
  return entry && (entry.mapped().departed || !entry.mapped().has_called);
}

void AddressBook::on_departure(PeerId peer) {
  Entry* const entry = find(peer);
  if (entry == nullptr) return;
  entry->has_called = false;
  if (entry->looked_up) return;
  entry->departed = true;
  departed_.push_back(peer);
  if (departed_.size() <= departed_kept) return;
  if (const Entry* const oldest = find(departed_.front()); oldest != nullptr && oldest->references == 0) {
    entries_.erase(departed_.front());
  }
  departed_.pop_front();
}

Result<bool> is_in_range(const std::string& host, std::string_view pattern, int prefix_bits) {
  const std::size_t scheme_end = pattern.find("://");
  std::string network(scheme_end == std::string_view::npos ? pattern : pattern.substr(scheme_end + 3));
  if (const std::size_t star = network.find('*'); star != std::string::npos) {
    network.resize(star);
    const auto octets = std::ranges::count(network, '.');
    prefix_bits = static_cast<int>(octets) * 8;
    for (auto filled = octets; filled < 4; ++filled) network += filled < 3 ? "0." : "0";
  }
  if (network.starts_with('[')) network = network.substr(1, network.find(']') - 1);
  const auto start = base::SocketAddress::parse(network);
  const int longest = start && start->family() == AF_INET ? 32 : 128;
  if (!start || prefix_bits < -1 || prefix_bits > longest) {
    return base::fail(Errc::invalid_argument, "\"{}\" with {} bits is no range of addresses", base::printable(pattern),
                      prefix_bits);
  }
  const auto addresses = base::resolve_host(host);
  TRY(addresses);
  return std::ranges::any_of(*addresses, [&](const base::SocketAddress& address) {
    return address.same_subnet(*start, static_cast<unsigned>(prefix_bits < 0 ? longest : prefix_bits));
  });
}

}  // namespace bmi::classic
