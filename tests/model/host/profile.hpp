// The made-up hosts. The launcher builds /sys and the interfaces from a profile, and the library its adapters.
#pragma once

#include <array>
#include <base/ip.hpp>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/host/provider.hpp"

namespace model {

/// Every profile has this address, on its first usable port if it has one.
inline constexpr std::string_view first_address = "192.0.2.1";
inline constexpr unsigned subnet_bits = 24;
inline constexpr std::uint16_t default_pkey = 0xffff;

using Gid = std::array<std::uint8_t, 16>;

[[nodiscard]] Gid link_local_gid(std::uint64_t guid);
[[nodiscard]] Gid gid_of(const base::SocketAddress& address);

struct GidEntry {
  Gid gid{};
  ibv_gid_type type = IBV_GID_TYPE_IB;
  std::string interface;  ///< Only on RoCE.
};

struct Interface {
  std::string name;
  std::string address;  ///< IPv4, or empty.
  unsigned gigabits = 0;
  std::vector<std::string> members;  ///< Of a bond.

  /// The other end of its veth pair. Taking that down takes away the carrier.
  [[nodiscard]] std::string far_end() const { return "sw-" + name; }
};

struct PortSpec {
  std::string hca;
  std::uint8_t number = 1;
  std::uint8_t link_layer = IBV_LINK_LAYER_INFINIBAND;
  std::uint64_t guid = 0;
  unsigned gigabits = 0;
  ibv_mtu mtu = IBV_MTU_4096;
  bool up = true;
  std::uint16_t lid = 0;
  std::vector<std::uint16_t> pkeys{default_pkey};  ///< The whole table.
  int gid_table_size = 1;
  std::map<int, GidEntry> gids;
  int hidden_gids = 0;  ///< Entries below this, other than `gids`, are other containers', and cannot be read.
  std::optional<Interface> interface;

  [[nodiscard]] bool is_roce() const { return link_layer == IBV_LINK_LAYER_ETHERNET; }
};

struct HcaSpec {
  std::string name;
  const Provider* provider = nullptr;
  int numa_node = 0;
  std::vector<PortSpec> ports;

  [[nodiscard]] std::uint64_t guid() const { return ports.front().guid; }
};

struct Profile {
  std::string name;
  std::vector<HcaSpec> hcas;  ///< The Nth is uverbsN.
  std::vector<Interface> other_interfaces;

  [[nodiscard]] std::vector<Interface> interfaces() const;
};

[[nodiscard]] std::optional<Profile> find_profile(std::string_view name);

}  // namespace model
