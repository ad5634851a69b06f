#include "ib/topology/inventory.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <base/text.hpp>
#include <cstring>

#include "ib/topology/gid_table.hpp"
#include "ib/topology/sysfs.hpp"

namespace bmi::ib {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t ipoib_address_digits = 40;

/// "4: ACTIVE" gives "active".
std::string state_word(std::string_view text) { return base::lower_case(text.substr(text.find(' ') + 1)); }

std::string hex_digits(std::string text) {
  std::erase(text, ':');
  return text;
}

/// The last eight bytes of a GUID, a GID or an IPoIB hardware address.
std::uint64_t guid_at_end(std::string_view digits) {
  digits.remove_prefix(digits.size() - std::min<std::size_t>(digits.size(), 16));
  std::uint64_t guid = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), guid, 16);
  return guid;
}

std::string hardware_address(const fs::path& sysfs, const std::string& interface) {
  return hex_digits(read_attribute(sysfs / "class/net" / interface / "address"));
}

fs::path folder_of(const fs::path& sysfs, const Port& port) {
  return sysfs / "class/infiniband" / port.hca / "ports" / std::to_string(port.number);
}

/// An IPoIB interface's address ends with its port's GUID. An iWARP port's GID starts with its MAC address.
std::vector<std::string> interfaces_by_hardware_address(const fs::path& sysfs, Fabric fabric, std::string_view gid) {
  constexpr std::size_t mac_digits = 12;
  std::vector<std::string> found = names_in(sysfs / "class/net");
  std::erase_if(found, [&](const std::string& name) {
    const std::string address = hardware_address(sysfs, name);
    if (fabric == Fabric::infiniband) {
      return address.size() != ipoib_address_digits || guid_at_end(address) != guid_at_end(gid);
    }
    return address.size() != mac_digits || !gid.starts_with(address);
  });
  return found;
}

void read_infiniband_names(const fs::path& sysfs, const fs::path& folder, Port& port) {
  constexpr std::uint16_t first_multicast_lid = 0xc000;
  const auto gid = parse_gid(read_attribute(folder / "gids/0"));
  const std::uint16_t lid = hex_number(read_attribute(folder / "lid")).value_or(0);
  if (gid && lid != 0 && lid < first_multicast_lid) port.fabric_address = {.gid = *gid, .lid = Lid{lid}};

  // Each entry that is read is a question to the firmware, and the table fills from the front.
  constexpr unsigned long_gap = 8;
  for (unsigned index = 0, gap = 0; gap < long_gap; ++index) {
    const auto key = hex_number(read_attribute(folder / "pkeys" / std::to_string(index)));
    if (!key) break;
    gap = partition_of(*key) == Partition{} ? gap + 1 : 0;
    const bool is_full_member = *key > full_member_bit;
    if (is_full_member || index == 0) port.first_partition = partition_of(*key);
    if (is_full_member) break;
  }
  for (const std::string& interface : port.interfaces) {
    const auto key = hex_number(read_attribute(sysfs / "class/net" / interface / "pkey"));
    if (key) port.partitions[interface] = partition_of(*key);
  }
}

/// All but a RoCE port's interfaces and addresses.
void read_port(const fs::path& sysfs, std::span<const base::InterfaceAddress> addresses, Port& port) {
  const fs::path folder = folder_of(sysfs, port);
  const std::string layer = read_attribute(folder / "link_layer");
  if (port.fabric != Fabric::iwarp && layer != "InfiniBand") {
    port.fabric = layer == "Ethernet" ? Fabric::roce : Fabric::other;
  }
  port.state = state_word(read_attribute(folder / "state"));
  port.physical_state = state_word(read_attribute(folder / "phys_state"));
  port.gigabits = leading_number(read_attribute(folder / "rate"), 0.0);
  if (port.fabric == Fabric::roce || port.fabric == Fabric::other) return;

  const std::string gid = hex_digits(read_attribute(folder / "gids/0"));
  const std::string named = port.fabric == Fabric::iwarp ? read_attribute(folder / "gid_attrs/ndevs/0") : "";
  port.interfaces = named.empty() ? interfaces_by_hardware_address(sysfs, port.fabric, gid) : std::vector{named};
  std::ranges::copy_if(addresses, std::back_inserter(port.addresses), [&](const auto& own) {
    return !own.address.is_link_local() && std::ranges::count(port.interfaces, own.interface) > 0;
  });
  if (port.fabric != Fabric::infiniband) return;
  port.port_guid = guid_at_end(gid);
  read_infiniband_names(sysfs, folder, port);
}

/// Whether `interface` may have GIDs. Only a card of its own that is no HCA surely has none, unless a software adapter
/// has been put on it.
bool may_have_gids(const fs::path& sysfs, const std::string& interface, std::span<const GidTable> tables) {
  const fs::path card = sysfs / "class/net" / interface / "device";
  if (!is_there(card)) return true;
  if (hardware_address(sysfs, interface).size() == ipoib_address_digits) return false;
  return is_there(card / "infiniband") ||
         std::ranges::any_of(tables, [&](const GidTable& table) { return table.names(interface); });
}

// A table has up to 1,024 entries, each a file. They fill from the front, so on most hosts the front holds every
// address, and the rest need not be read.
void read_roce_addresses(const fs::path& sysfs, std::span<const base::InterfaceAddress> addresses,
                         std::span<Port* const> ports) {
  std::vector<GidTable> tables;
  tables.reserve(ports.size());
  for (const Port* port : ports) tables.emplace_back(folder_of(sysfs, *port));
  const bool lacks_one = !tables.empty() && std::ranges::any_of(addresses, [&](const base::InterfaceAddress& own) {
    if (own.address.is_loopback() || own.address.is_link_local() || !own.running) return false;
    const auto has_it = [&](const GidTable& table) { return table.holds(own); };
    return std::ranges::none_of(tables, has_it) && may_have_gids(sysfs, own.interface, tables);
  });
  for (std::size_t index = 0; index < ports.size(); ++index) {
    if (lacks_one || tables[index].empty()) tables[index].read_rest();
    tables[index].describe(addresses, *ports[index]);
  }
}

void read_interfaces(const fs::path& sysfs, Port& port) {
  // A container sees the names of the host's too.
  std::erase_if(port.interfaces, [&](const std::string& name) { return !is_there(sysfs / "class/net" / name); });
  for (const std::string& interface : port.interfaces) {
    const fs::path folder = sysfs / "class/net" / interface;
    const std::string members = read_attribute(folder / "bonding/slaves");
    port.bond_members = std::max(port.bond_members, static_cast<unsigned>(base::split_list(members).size()));
    // The interface's flags lag its carrier. Reading this also makes the kernel finish acting on a change.
    if (read_attribute(folder / "carrier") != "0") continue;
    for (auto& own : port.addresses) own.running = own.running && own.interface != interface;
    if (port.fabric == Fabric::roce && interface == port.interfaces.front()) port.fabric_address.reset();
  }
}

}  // namespace

std::vector<DeviceId> list_devices(const fs::path& sysfs) {
  const fs::path folder = sysfs / "class/infiniband_verbs";
  std::vector<DeviceId> devices;
  for (std::string& node : names_in(folder)) {
    if (!node.starts_with("uverbs")) continue;
    const fs::path file = folder / node;
    struct stat status{};
    const bool found = stat(file.c_str(), &status) == 0;
    if (found) {
      devices.push_back({std::move(node), status.st_ino});
    } else {
      note_failed_read(errno);
    }
  }
  return devices;
}

std::vector<Port> list_ports(const fs::path& sysfs, std::span<const base::InterfaceAddress> addresses) {
  std::vector<Port> ports;
  for (const DeviceId& device : list_devices(sysfs)) {
    Port shared{.device = device, .hca = read_attribute(sysfs / "class/infiniband_verbs" / device.node / "ibdev")};
    const fs::path folder = sysfs / "class/infiniband" / shared.hca;
    if (state_word(read_attribute(folder / "node_type")) == "rnic") shared.fabric = Fabric::iwarp;
    shared.node_guid = guid_at_end(hex_digits(read_attribute(folder / "node_guid")));
    shared.numa_node = leading_number(read_attribute(folder / "device/numa_node"), -1);
    const auto numbers = names_in(folder / "ports");
    for (const std::string& number : numbers) {
      Port& port = ports.emplace_back(shared);
      port.number = leading_number<std::uint8_t>(number, 1);
      port.name = numbers.size() == 1 ? port.hca : port.hca + ":" + number;
      read_port(sysfs, addresses, port);
    }
  }
  std::vector<Port*> on_roce;
  for (Port& port : ports) {
    if (port.fabric == Fabric::roce) on_roce.push_back(&port);
  }
  read_roce_addresses(sysfs, addresses, on_roce);
  for (Port& port : ports) read_interfaces(sysfs, port);
  std::ranges::sort(ports, [](const Port& a, const Port& b) { return strverscmp(a.name.c_str(), b.name.c_str()) < 0; });
  return ports;
}

bool has_a_port_come_up(const fs::path& sysfs, std::span<const Port> ports) {
  return std::ranges::any_of(ports, [&](const Port& port) {
    return port.fabric == Fabric::infiniband && !port.is_active() &&
           state_word(read_attribute(folder_of(sysfs, port) / "state")) == "active";
  });
}

bool concerns_a_port(const fs::path& sysfs, const std::string& interface, std::span<const Port> ports) {
  if (interface == "lo") return false;
  const bool is_known_or_awaited = std::ranges::any_of(ports, [&](const Port& port) {
    // In a container a port's interface may arrive later, with nothing in sysfs to tie it to the port.
    const bool lacks_one = port.interfaces.empty() && (port.fabric == Fabric::roce || port.fabric == Fabric::iwarp);
    return lacks_one || std::ranges::count(port.interfaces, interface) > 0;
  });
  const fs::path folder = sysfs / "class/net" / interface;
  if (is_known_or_awaited || is_there(folder / "device/infiniband")) return true;
  if (hardware_address(sysfs, interface).size() == ipoib_address_digits) return true;
  // A VLAN, a bond or a bridge has the GIDs of what lies under it. The kernel allows no loop.
  constexpr std::string_view under = "lower_";
  return std::ranges::any_of(names_in(folder), [&](const std::string& name) {
    return name.starts_with(under) && concerns_a_port(sysfs, name.substr(under.size()), ports);
  });
}

std::vector<int> numa_distances(const fs::path& sysfs, unsigned node) {
  const std::string row = read_attribute(sysfs / "devices/system/node" / ("node" + std::to_string(node)) / "distance");
  std::vector<int> distances;
  for (const std::string_view item : base::split_list(row)) distances.push_back(leading_number(item, 0));
  return distances;
}

}  // namespace bmi::ib
