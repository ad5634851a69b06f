#include "model/host/profile.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <cstring>

namespace model {
namespace {

constexpr std::uint64_t first_guid = 0x0002'c9ff'fe00'0010;
constexpr std::size_t infiniband_pkeys = 128;

Interface first_interface(std::string name, unsigned gigabits) {
  return {std::move(name), std::string(first_address), gigabits};
}

Interface management_interface() { return {"eno1", "203.0.113.1", 1}; }

/// `index` counts the ports of the whole host.
PortSpec infiniband_port(const std::string& hca, unsigned index, unsigned gigabits) {
  PortSpec port{.hca = hca,
                .guid = first_guid + index,
                .gigabits = gigabits,
                .lid = static_cast<std::uint16_t>(11 + index),
                .gid_table_size = 8};
  port.pkeys.resize(infiniband_pkeys);
  port.gids[0] = {link_local_gid(port.guid)};
  return port;
}

PortSpec roce_port(const std::string& hca, unsigned index, unsigned gigabits) {
  return {.hca = hca,
          .link_layer = IBV_LINK_LAYER_ETHERNET,
          .guid = first_guid + index,
          .gigabits = gigabits,
          .mtu = IBV_MTU_1024,
          .gid_table_size = 255};
}

/// Fills the table from `index` on, as the kernel does: the link-local address first, and each address once a type.
void add_gids(PortSpec& port, int index, const Interface& interface,
              std::initializer_list<ibv_gid_type> types = {IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2}) {
  for (const Gid& gid : {link_local_gid(port.guid), gid_of(*base::SocketAddress::parse(interface.address))}) {
    for (const ibv_gid_type type : types) port.gids[index++] = {gid, type, interface.name};
  }
}

Profile mlx5_ib_host() {
  constexpr unsigned gigabits = 400;
  Profile profile{.other_interfaces = {management_interface()}};
  for (unsigned index = 0; index < 8; ++index) {
    const std::string name = fmt::format("mlx5_{}", index);
    PortSpec port = infiniband_port(name, index, gigabits);
    if (index == 0) {
      port.interface = first_interface("ib0", gigabits);
    } else if (index % 2 == 0) {
      port.interface = {.name = fmt::format("ib{}", index), .gigabits = gigabits};
    }
    profile.hcas.push_back({name, &mlx5, index < 4 ? 0 : 1, {port}});
  }
  return profile;
}

// The port reports the rate of one member, and only the interface that of both.
Profile mlx5_bond_host() {
  PortSpec port = roce_port("mlx5_bond_0", 0, 100);
  port.mtu = IBV_MTU_4096;
  port.interface = first_interface("bond0", 200);
  port.interface->members = {"ens1f0", "ens1f1"};
  add_gids(port, 0, *port.interface);
  return {.hcas = {{port.hca, &mlx5, 0, {port}}},
          .other_interfaces = {management_interface(), {"ens1f0", "", 100}, {"ens1f1", "", 100}}};
}

Profile mlx4_host() {
  constexpr unsigned gigabits = 56;
  PortSpec first = infiniband_port("mlx4_0", 0, gigabits);
  first.interface = first_interface("ib0", gigabits);
  PortSpec second = infiniband_port("mlx4_0", 1, gigabits);
  second.number = 2;
  second.interface = {"ib1", "192.0.2.2", gigabits};
  return {.hcas = {{first.hca, &mlx4, 0, {first, second}}}, .other_interfaces = {management_interface()}};
}

Profile irdma_host() {
  PortSpec port = roce_port("irdma0", 0, 100);
  port.gid_table_size = 32;
  port.interface = first_interface("ens2f0", 100);
  add_gids(port, 0, *port.interface, {IBV_GID_TYPE_ROCE_V2});
  return {.hcas = {{port.hca, &irdma, 0, {port}}}, .other_interfaces = {management_interface()}};
}

// The pod sees all of the host's HCAs. Its own net1 is on the last, and the first shows another pod's.
Profile pod_host() {
  Profile profile{.other_interfaces = {{"eth0", "203.0.113.1", 10}}};
  for (unsigned index = 0; index < 3; ++index) {
    PortSpec port = roce_port(fmt::format("mlx5_{}", index), index, 200);
    port.hidden_gids = 160;
    if (index == 0) add_gids(port, 4, {"net1", "198.51.100.7"});
    if (index == 2) {
      port.interface = first_interface("net1", 200);
      add_gids(port, 132, *port.interface);
    }
    profile.hcas.push_back({port.hca, &mlx5, 0, {port}});
  }
  return profile;
}

Profile efa_host() {
  PortSpec port{.hca = "rdmap0s6", .link_layer = IBV_LINK_LAYER_UNSPECIFIED, .guid = first_guid, .gigabits = 100};
  port.gids[0] = {link_local_gid(port.guid)};
  return {.hcas = {{port.hca, &efa, 0, {port}}}, .other_interfaces = {first_interface("ens5", 100)}};
}

}  // namespace

Gid link_local_gid(std::uint64_t guid) {
  Gid gid{0xfe, 0x80};
  const std::uint64_t big_endian = htobe64(guid);
  std::memcpy(&gid[8], &big_endian, sizeof big_endian);
  return gid;
}

Gid gid_of(const base::SocketAddress& address) {
  Gid gid{};
  if (address.family() == AF_INET6) {
    std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_addr, gid.size());
  } else {
    gid[10] = gid[11] = 0xff;
    std::memcpy(&gid[12], &reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr, sizeof(in_addr));
  }
  return gid;
}

std::vector<Interface> Profile::interfaces() const {
  std::vector<Interface> all = other_interfaces;
  for (const HcaSpec& hca : hcas) {
    for (const PortSpec& port : hca.ports) {
      if (port.interface) all.push_back(*port.interface);
    }
  }
  return all;
}

std::optional<Profile> find_profile(std::string_view name) {
  const std::map<std::string_view, Profile (*)()> makers{{"mlx5-ib", mlx5_ib_host}, {"mlx5-bond", mlx5_bond_host},
                                                         {"mlx4", mlx4_host},       {"irdma", irdma_host},
                                                         {"pod", pod_host},         {"efa", efa_host}};
  const auto found = makers.find(name);
  if (found == makers.end()) return std::nullopt;
  Profile profile = found->second();
  profile.name = name;
  return profile;
}

}  // namespace model
