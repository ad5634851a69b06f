// The address of a listener's port that needs no IP address, such as ib://gid_fe80--2-c903-0-a2.lid_17.qp_72:3335
#pragma once

#include <bmi/address.hpp>

#include "ib/topology/port.hpp"

namespace bmi::ib {

inline constexpr std::uint16_t default_port = 3335;

struct DirectAddress {
  Gid gid{};
  Lid lid = Lid::none;
  std::uint32_t queue_pair = 0;  ///< That takes the listener's datagrams. It is another after a restart.
  Partition partition = Partition::standard;
  bool has_ip = false;  ///< Only on RoCE: the port has an IP address too.

  /// Whether `host` is meant as one, even if it is malformed. No name in DNS starts that way.
  [[nodiscard]] static bool is_meant_by(std::string_view host) { return host.starts_with("gid_"); }
  /// Takes only what to_address() gives, since both ends derive their passwords from the text.
  [[nodiscard]] static std::optional<DirectAddress> parse(const Address& address);
  [[nodiscard]] Address to_address() const;

  [[nodiscard]] Fabric fabric() const { return lid == Lid::none ? Fabric::roce : Fabric::infiniband; }
};

}  // namespace bmi::ib
