// One port of an HCA, as the kernel describes it.
#pragma once

#include <array>
#include <base/ip.hpp>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace bmi::ib {

enum class Fabric { infiniband, roce, iwarp, other };

/// A port's name on InfiniBand or RoCE. It has the form of an IPv6 address.
using Gid = std::array<std::uint8_t, 16>;
/// A port's number in its InfiniBand subnet. RoCE has none.
enum class Lid : std::uint16_t { none = 0 };
/// An InfiniBand partition key, less the bit that marks a full member.
enum class Partition : std::uint16_t { standard = 0x7fff };

inline constexpr std::uint16_t full_member_bit = 0x8000;
[[nodiscard]] constexpr Partition partition_of(std::uint16_t key) {
  return static_cast<Partition>(key & (full_member_bit - 1));
}

/// What reaches a port with no IP address. On RoCE it is the link-local GID.
struct FabricAddress {
  Gid gid{};
  std::uint8_t gid_index = 0;
  Lid lid = Lid::none;

  friend bool operator==(const FabricAddress&, const FabricAddress&) = default;
};

/// Names one HCA for as long as it is plugged in, whatever it is renamed to.
struct DeviceId {
  std::string node;         ///< Its file in /dev/infiniband: "uverbs0".
  std::uint64_t birth = 0;  ///< Tells it from an earlier HCA that had the same node.

  friend auto operator<=>(const DeviceId&, const DeviceId&) = default;
};

struct Port {
  DeviceId device;
  std::string hca;   ///< "mlx4_0"
  std::string name;  ///< The rail: "mlx5_0", or "mlx4_0:2" if the HCA has several ports.
  std::uint8_t number = 1;
  Fabric fabric = Fabric::infiniband;
  std::string state;           ///< "active", "down", "init" or "armed".
  std::string physical_state;  ///< "linkup", "polling", "disabled" and others.
  double gigabits = 0;         ///< A second.
  int numa_node = -1;          ///< Negative if unknown.
  std::uint64_t node_guid = 0;
  std::uint64_t port_guid = 0;  ///< Only on InfiniBand.
  std::vector<std::string> interfaces;
  std::vector<base::InterfaceAddress> addresses;    ///< None is link-local.
  std::optional<FabricAddress> fabric_address;      ///< None while that could not be used.
  Partition first_partition = Partition::standard;  ///< The first that it is a full member of.
  std::map<std::string, Partition> partitions;      ///< Of its IPoIB interfaces.
  unsigned bond_members = 1;
  std::string fault;  ///< Why this process cannot use the HCA, if it has found so.

  [[nodiscard]] bool is_active() const { return state == "active"; }

  [[nodiscard]] Partition partition_for(const base::InterfaceAddress& own) const {
    const auto found = partitions.find(own.interface);
    return found != partitions.end() ? found->second : first_partition;
  }

  [[nodiscard]] const base::InterfaceAddress* find(const base::SocketAddress& address) const {
    for (const auto& own : addresses) {
      if (own.address.same_host(address)) return &own;
    }
    return nullptr;
  }
};

}  // namespace bmi::ib
