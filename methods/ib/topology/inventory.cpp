#include "ib/topology/inventory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <base/descriptor.hpp>
#include <base/text.hpp>
#include <charconv>
#include <cstring>
#include <memory>

namespace bmi::ib {
namespace {

namespace fs = std::filesystem;

/// Empty if the attribute is missing, or has no value just now.
std::string read_attribute(const fs::path& file) {
  std::array<char, 4096> text;
  const base::Descriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  const auto size = opened ? read(opened.get(), text.data(), text.size()) : 0;
  return std::string(base::trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))}));
}

// Not std::filesystem::directory_iterator, which in libstdc++ ends the program if an allocation fails.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return names;
  while (const dirent* const entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

template <class Number>
Number leading_number(std::string_view text, Number otherwise) {
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return otherwise;
}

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

std::vector<std::string> interfaces_in_gid_table(const fs::path& port) {
  // The table has up to 1,024 entries and fills from the front. A removed VLAN leaves a gap of four.
  constexpr int longest_gap = 16;
  std::vector<std::string> found;
  for (int index = 0, gap = 0; gap < longest_gap; ++index) {
    std::string name = read_attribute(port / "gid_attrs/ndevs" / std::to_string(index));
    gap = name.empty() ? gap + 1 : 0;
    if (!name.empty() && std::ranges::count(found, name) == 0) found.push_back(std::move(name));
  }
  return found;
}

/// An IPoIB interface's address ends with its port's GUID. An iWARP port's GID starts with its MAC address.
std::vector<std::string> interfaces_by_hardware_address(const fs::path& sysfs, Fabric fabric, std::string_view gid) {
  constexpr std::size_t ipoib_digits = 40;
  constexpr std::size_t mac_digits = 12;
  std::vector<std::string> found = names_in(sysfs / "class/net");
  std::erase_if(found, [&](const std::string& name) {
    const std::string address = hex_digits(read_attribute(sysfs / "class/net" / name / "address"));
    if (fabric == Fabric::infiniband) return address.size() != ipoib_digits || guid_at_end(address) != guid_at_end(gid);
    return address.size() != mac_digits || !gid.starts_with(address);
  });
  return found;
}

void read_port(const fs::path& sysfs, const fs::path& folder, Port& port) {
  if (port.fabric != Fabric::iwarp && read_attribute(folder / "link_layer") == "Ethernet") port.fabric = Fabric::roce;
  port.state = state_word(read_attribute(folder / "state"));
  port.physical_state = state_word(read_attribute(folder / "phys_state"));
  port.gigabits = leading_number(read_attribute(folder / "rate"), 0.0);
  const std::string gid = hex_digits(read_attribute(folder / "gids/0"));
  if (port.fabric == Fabric::infiniband) {
    port.port_guid = guid_at_end(gid);
  } else {
    port.interfaces = interfaces_in_gid_table(folder);
  }
  if (port.interfaces.empty() && port.fabric != Fabric::roce) {
    port.interfaces = interfaces_by_hardware_address(sysfs, port.fabric, gid);
  }
}

}  // namespace

std::vector<DeviceId> list_devices(const fs::path& sysfs) {
  const fs::path folder = sysfs / "class/infiniband_verbs";
  std::vector<DeviceId> devices;
  for (std::string& node : names_in(folder)) {
    struct stat status{};
    if (node.starts_with("uverbs") && stat((folder / node).c_str(), &status) == 0) {
      devices.push_back({std::move(node), status.st_ino});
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
      read_port(sysfs, folder / "ports" / number, port);
      std::ranges::copy_if(addresses, std::back_inserter(port.addresses), [&](const auto& own) {
        return !own.address.is_link_local() && std::ranges::count(port.interfaces, own.interface) > 0;
      });
      // The interface's flags lag its carrier. Reading this also makes the kernel finish acting on a change.
      for (auto& own : port.addresses) {
        if (read_attribute(sysfs / "class/net" / own.interface / "carrier") == "0") own.running = false;
      }
    }
  }
  std::ranges::sort(ports, [](const Port& a, const Port& b) { return strverscmp(a.name.c_str(), b.name.c_str()) < 0; });
  return ports;
}

std::vector<int> numa_distances(const fs::path& sysfs, unsigned node) {
  const std::string row = read_attribute(sysfs / "devices/system/node" / ("node" + std::to_string(node)) / "distance");
  std::vector<int> distances;
  for (const std::string_view item : base::split_list(row)) distances.push_back(leading_number(item, 0));
  return distances;
}

}  // namespace bmi::ib
