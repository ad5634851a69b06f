#include "ib/topology/gid_table.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "ib/topology/sysfs.hpp"

namespace bmi::ib {
namespace {

/// The entries that the kernel keeps for the port's own interface, one for each version of RoCE.
constexpr unsigned default_entries = 2;

Gid gid_of(const base::SocketAddress& address) {
  Gid gid{};
  if (address.family() == AF_INET6) {
    std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_addr, gid.size());
    return gid;
  }
  gid[10] = 0xff;
  gid[11] = 0xff;
  std::memcpy(&gid[12], &reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr, 4);
  return gid;
}

}  // namespace

std::optional<Gid> parse_gid(const std::string& text) {
  Gid gid{};
  const bool is_valid = inet_pton(AF_INET6, text.c_str(), gid.data()) == 1;
  return is_valid && gid != Gid{} ? std::optional(gid) : std::nullopt;
}

bool GidTable::Entry::is(const base::InterfaceAddress& address) const {
  // Interfaces that share a card have the same link-local address.
  return gid == gid_of(address.address) && (interface == address.interface || !address.address.is_link_local());
}

GidTable::GidTable(std::filesystem::path port) : folder_(std::move(port)) {
  constexpr unsigned long_gap = 8;
  for (unsigned gap = 0; gap < long_gap; ++next_index_) {
    const bool is_used = read_entry(next_index_);
    gap = is_used ? 0 : gap + 1;
  }
}

void GidTable::read_rest() {
  for (const std::size_t size = names_in(folder_ / "gids").size(); next_index_ < size; ++next_index_) {
    read_entry(next_index_);
  }
}

bool GidTable::read_entry(unsigned index) {
  const std::string name = std::to_string(index);
  const auto gid = parse_gid(read_attribute(folder_ / "gids" / name));
  if (gid) entries_.push_back({index, *gid, read_attribute(folder_ / "gid_attrs/ndevs" / name)});
  return gid.has_value();
}

bool GidTable::holds(const base::InterfaceAddress& address) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) { return entry.is(address); });
}

bool GidTable::names(const std::string& interface) const {
  return std::ranges::count(entries_, interface, &Entry::interface) > 0;
}

bool GidTable::is_routable(const Entry& entry) const {
  return read_attribute(folder_ / "gid_attrs/types" / std::to_string(entry.index)) == "RoCE v2";
}

void GidTable::describe(std::span<const base::InterfaceAddress> addresses, Port& port) const {
  std::string own_interface;
  for (const Entry& entry : entries_) {
    const auto own = std::ranges::find_if(addresses, [&](const auto& address) { return entry.is(address); });
    const bool is_default = entry.index < default_entries && !entry.interface.empty();
    if (is_default) own_interface = entry.interface;
    if (own == addresses.end() && !is_default) continue;
    const std::string& interface = own != addresses.end() ? own->interface : entry.interface;
    if (std::ranges::count(port.interfaces, interface) == 0) port.interfaces.push_back(interface);

    // A VLAN is a network of the site's design, so only the first interface is used without an address.
    const bool is_link_local = own != addresses.end() && own->running && own->address.is_link_local() &&
                               interface == port.interfaces.front() && entry.index <= UINT8_MAX;
    if (is_link_local && !port.fabric_address && is_routable(entry)) {
      port.fabric_address = {.gid = entry.gid, .gid_index = static_cast<std::uint8_t>(entry.index)};
    }
  }
  // An interface that is down keeps its addresses, and loses their GIDs.
  std::ranges::copy_if(addresses, std::back_inserter(port.addresses), [&](const base::InterfaceAddress& own) {
    return !own.address.is_link_local() && (holds(own) || (!own.running && own.interface == own_interface));
  });
}

}  // namespace bmi::ib
