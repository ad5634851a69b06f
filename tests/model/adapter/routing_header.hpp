// The 40 bytes that come before a datagram's payload in the receiver's buffer.
#pragma once

#include "model/adapter/fabric.hpp"

namespace model {

struct RoutingHeader {
  Gid source{};
  Gid destination{};
  ibv_gid_type type = IBV_GID_TYPE_IB;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
};

/// Bytes that the packet does not define are junk.
[[nodiscard]] std::vector<std::byte> write_routing_header(const Port& from, const ibv_ah_attr& path);
[[nodiscard]] RoutingHeader read_routing_header(const ibv_grh& header, const Port& receiver);

}  // namespace model
