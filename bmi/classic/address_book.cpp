#include "address_book.hpp"

#include <algorithm>
#include <base/fail.hpp>
#include <base/ip.hpp>
#include <base/text.hpp>

#include "util/address.hpp"

namespace bmi::classic {
namespace {

/// A program that counts no references may go on naming a peer that has gone, but not for ever.
constexpr std::size_t departed_kept = 4096;

struct AddressRange {
  std::string method;                        ///< Empty: any.
  std::optional<base::SocketAddress> start;  ///< Nothing: every host, of either family.
  unsigned prefix_bits = 0;
};

Result<AddressRange> parse_range(std::string_view pattern, int prefix_bits) {
  AddressRange range;
  std::string network(pattern);
  if (const std::size_t scheme_end = pattern.find("://"); scheme_end != std::string_view::npos) {
    // As in an address, "tcp-ZONE" is tcp.
    range.method = base::lower_case(pattern.substr(0, std::min(scheme_end, pattern.find('-'))));
    network = pattern.substr(scheme_end + 3);
  }
  if (network.starts_with('*')) return range;
  if (const std::size_t star = network.find('*'); star != std::string::npos) {
    network.resize(star);
    const auto octets = std::ranges::count(network, '.');
    prefix_bits = static_cast<int>(octets) * 8;
    for (auto filled = octets; filled < 4; ++filled) network += filled < 3 ? "0." : "0";
  }
  if (network.starts_with('[')) network = network.substr(1, network.find(']') - 1);
  range.start = base::SocketAddress::parse(network);
  const int longest = range.start && range.start->family() == AF_INET ? 32 : 128;
  if (!range.start || prefix_bits < -1 || prefix_bits > longest) {
    return base::fail(Errc::invalid_argument, "\"{}\" with {} bits is no range of addresses", base::printable(pattern),
                      prefix_bits);
  }
  range.prefix_bits = static_cast<unsigned>(prefix_bits < 0 ? longest : prefix_bits);
  return range;
}

}  // namespace

AddressBook::Entry& AddressBook::add(PeerId peer, std::string_view name) {
  if (Entry* const known = find(peer)) return *known;
  const auto addresses = core::read_addresses(name);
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

Result<bool> is_in_range(const std::string& name, std::string_view pattern, int prefix_bits) {
  const auto range = parse_range(pattern, prefix_bits);
  TRY(range);
  const auto addresses = parse_addresses(name);
  TRY(addresses);
  for (const Address& address : *addresses) {
    if (!range->method.empty() && range->method != address.method) continue;
    if (!range->start) return true;
    // A port with no IP address is in no subnet, and its address is no name to look up.
    if (address.method == "ib" && address.host.starts_with("gid_")) continue;
    const auto resolved = base::resolve_host(address.host);
    if (!resolved) return Error{Errc::unreachable, resolved.error().message};
    const auto is_inside = [&](const base::SocketAddress& one) {
      return one.same_subnet(*range->start, range->prefix_bits);
    };
    if (std::ranges::any_of(*resolved, is_inside)) return true;
  }
  return false;
}

}  // namespace bmi::classic
