// Asks the kernel how it would route a packet. Nothing is sent to the network.
#pragma once

#include <base/ip.hpp>

namespace bmi::tcp {

/// Whether packets from `source` to `target` leave by the interface that has `source`. Of two ports on one subnet
/// that holds for only one, unless the host has a routing rule for each source.
[[nodiscard]] bool leaves_by_own_interface(const base::InterfaceAddress& source, const base::SocketAddress& target);

}  // namespace bmi::tcp
