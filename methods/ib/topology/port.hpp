// One port of an HCA, as the kernel describes it.
#pragma once

#include <base/ip.hpp>
#include <cstdint>
#include <string>
#include <vector>

namespace bmi::ib {

enum class Fabric { infiniband, roce, iwarp };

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
  std::vector<base::InterfaceAddress> addresses;  ///< None is link-local.
  std::string fault;                              ///< Why this process cannot use the HCA, if it has found so.

  [[nodiscard]] bool is_active() const { return state == "active"; }

  [[nodiscard]] const base::InterfaceAddress* find(const base::SocketAddress& address) const {
    for (const auto& own : addresses) {
      if (own.address.same_host(address)) return &own;
    }
    return nullptr;
  }
};

}  // namespace bmi::ib
