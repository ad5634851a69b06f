// Rail choice, as pure functions of what the host has and what the settings say.
#pragma once

#include <bmi/method.hpp>

#include "ib/topology/direct_address.hpp"
#include "ib/topology/selector.hpp"

namespace bmi::ib {

/// One of the peer's IP addresses.
struct Target {
  Address address;
  base::SocketAddress ip;
  std::optional<base::SocketAddress> routed_from;  ///< The local address that the routing table picks for it.
};

/// Why `port` can carry nothing just now, with the remedy.
[[nodiscard]] std::optional<std::string> why_unusable(const Port& port);

/// All that is known of how to reach a peer.
struct Targets {
  std::vector<Target> by_ip;
  std::vector<DirectAddress> direct;  ///< In the order of the peer's ports.
};

/// The ports that reach each target: the nearest to the caller first, then the fastest, unless one is much faster
/// than another. `numa_distances` is by node number.
[[nodiscard]] method::RoutePlan plan_routes(std::span<const Port> ports, const Targets& targets,
                                            const Selector& selector, std::span<const int> numa_distances);

/// The address of `port` to dial `target` from, or null if it has none of that family.
[[nodiscard]] const base::InterfaceAddress* choose_source(const Port& port, const Target& target,
                                                          const Selector& selector);

/// "10.0.0.1/16 fd00::1/64"
[[nodiscard]] std::string describe_addresses(const Port& port);
/// "mlx5_0 (ib0, 10.0.0.1/16), mlx5_1 (ib1, down)"
[[nodiscard]] std::string describe_ports(std::span<const Port> ports);

}  // namespace bmi::ib
