#include "model/host/sysfs.hpp"

#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <filesystem>
#include <fstream>

namespace model {
namespace {

namespace fs = std::filesystem;

fs::path hca_folder(const std::string& name) { return fs::path("/sys/class/infiniband") / name; }
fs::path port_folder(const PortSpec& port) { return hca_folder(port.hca) / "ports" / std::to_string(port.number); }
fs::path interface_folder(const Interface& interface) { return fs::path("/sys/class/net") / interface.name; }

/// A reader sees the old value or the new one, and no listing shows the file in the making.
template <class Value>
void write_attribute(const fs::path& file, const Value& value) {
  const fs::path draft = *std::next(file.begin(), 2) == "class" ? "/sys/class/.draft" : file;
  fs::create_directories(file.parent_path());
  std::ofstream(draft) << value << '\n';
  fs::rename(draft, file);
}

/// Like an attribute that has no value, a folder can be opened and cannot be read.
void write_unreadable(const fs::path& file) { fs::create_directories(file); }

/// Hexadecimal, with a colon after every `group` bytes.
std::string with_colons(std::span<const std::uint8_t> bytes, std::size_t group) {
  std::string text;
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    if (index > 0 && index % group == 0) text += ':';
    text += fmt::format("{:02x}", bytes[index]);
  }
  return text;
}

std::string hardware_address(const PortSpec& port) {
  const Gid gid = link_local_gid(port.guid);
  if (!port.is_roce()) return "00:00:10:49:" + with_colons(gid, 1);
  const auto first = static_cast<std::uint8_t>(gid[8] ^ 2U);
  return with_colons(std::array{first, gid[9], gid[10], gid[13], gid[14], gid[15]}, 1);
}

std::string rate(unsigned gigabits) {
  const std::map<unsigned, std::string_view> widths{{10, "1X QDR"},  {25, "1X EDR"},  {40, "4X QDR"}, {56, "4X FDR"},
                                                    {100, "4X EDR"}, {200, "4X HDR"}, {400, "4X NDR"}};
  return fmt::format("{} Gb/sec ({})", gigabits, widths.contains(gigabits) ? widths.at(gigabits) : "4X SDR");
}

void write_interface(const Interface& interface) {
  const fs::path folder = interface_folder(interface);
  write_attribute(folder / "address", "02:00:00:00:00:01");
  write_attribute(folder / "carrier", 1);
  write_attribute(folder / "speed", interface.gigabits * 1000);
  if (interface.members.empty()) return;
  write_attribute(folder / "bonding/slaves", fmt::format("{}", fmt::join(interface.members, " ")));
  write_attribute(folder / "bonding/mode", "802.3ad 4");
}

void write_gid_table(const PortSpec& port) {
  const fs::path folder = port_folder(port);
  for (int index = 0; index < port.gid_table_size; ++index) {
    const std::string name = std::to_string(index);
    const auto found = port.gids.find(index);
    const bool exists = found != port.gids.end();
    const GidEntry entry = exists ? found->second : GidEntry{};
    if (exists || index >= port.hidden_gids) {
      write_attribute(folder / "gids" / name, with_colons(entry.gid, 2));
    } else {
      write_unreadable(folder / "gids" / name);
    }
    if (exists) {
      write_attribute(folder / "gid_attrs/types" / name, entry.type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
    } else {
      write_unreadable(folder / "gid_attrs/types" / name);
    }
    if (entry.interface.empty()) {
      write_unreadable(folder / "gid_attrs/ndevs" / name);
    } else {
      write_attribute(folder / "gid_attrs/ndevs" / name, entry.interface);
    }
  }
}

void write_hca(const HcaSpec& hca, const std::string& node) {
  const fs::path folder = hca_folder(hca.name);
  const Gid gid = link_local_gid(hca.guid());
  write_attribute(fs::path("/dev/infiniband") / node, "");
  write_attribute(fs::path("/sys/class/infiniband_verbs") / node / "ibdev", hca.name);
  write_attribute(folder / "node_type", hca.provider->node_type == IBV_NODE_CA ? "1: CA" : "7: unspecified");
  write_attribute(folder / "node_guid", with_colons(std::span(gid).last(8), 2));
  write_attribute(folder / "device/numa_node", hca.numa_node);
  for (const PortSpec& port : hca.ports) {
    constexpr std::array link_layers{"Unknown", "InfiniBand", "Ethernet"};
    write_attribute(port_folder(port) / "link_layer", link_layers.at(port.link_layer));
    write_gid_table(port);
    write_port_state(port);
    if (port.interface) write_attribute(interface_folder(*port.interface) / "address", hardware_address(port));
  }
}

}  // namespace

bool sysfs_is_made_up() {
  struct statfs status{};
  return statfs("/sys/class/infiniband", &status) == 0 && status.f_type == TMPFS_MAGIC;
}

void write_host(const Profile& profile) {
  write_attribute("/sys/devices/system/node/node0/distance", "10 21");
  write_attribute("/sys/devices/system/node/node1/distance", "21 10");
  write_attribute("/dev/infiniband/rdma_cm", "");
  for (const Interface& interface : profile.interfaces()) write_interface(interface);
  for (std::size_t index = 0; index < profile.hcas.size(); ++index) {
    write_hca(profile.hcas[index], fmt::format("uverbs{}", index));
  }
}

void write_port_state(const PortSpec& port) {
  const fs::path folder = port_folder(port);
  const char* const when_down = port.is_roce() ? "3: Disabled" : "2: Polling";
  write_attribute(folder / "lid", fmt::format("{:#x}", port.lid));
  write_attribute(folder / "rate", rate(port.gigabits));
  for (std::size_t index = 0; index < port.pkeys.size(); ++index) {
    write_attribute(folder / "pkeys" / std::to_string(index), fmt::format("{:#06x}", port.pkeys[index]));
  }
  write_attribute(folder / "phys_state", port.up ? "5: LinkUp" : when_down);
  write_attribute(folder / "state", port.up ? "4: ACTIVE" : "1: DOWN");
  if (!port.interface) return;
  write_attribute(interface_folder(*port.interface) / "carrier", port.up ? 1 : 0);
  if (port.is_roce()) return;
  // IPoIB shows its partition with the bit of full membership set.
  write_attribute(interface_folder(*port.interface) / "pkey", fmt::format("{:#06x}", port.pkeys.front() | 0x8000U));
}

}  // namespace model
