#include "model/adapter/routing_header.hpp"

#include <netinet/ip.h>

#include <cstring>

namespace model {
namespace {

constexpr std::uint8_t infiniband_transport = 0x1b;
/// RoCE v2 over IPv4 leaves its IP header at the end.
constexpr std::size_t ip_offset = sizeof(ibv_grh) - sizeof(iphdr);
constexpr std::size_t ipv4_in_gid = 12;

Gid gid_of_ipv4(std::uint32_t address) {
  Gid gid{};
  gid[10] = gid[11] = 0xff;
  std::memcpy(&gid[ipv4_in_gid], &address, sizeof address);
  return gid;
}

}  // namespace

std::vector<std::byte> write_routing_header(const Port& from, const ibv_ah_attr& path) {
  std::vector<std::byte> bytes(sizeof(ibv_grh), std::byte{0xa5});
  if (path.is_global == 0) return bytes;
  const GidEntry& source = *from.gid_at(path.grh.sgid_index);
  const bool over_udp = source.type == IBV_GID_TYPE_ROCE_V2;
  if (over_udp && is_ipv4(source.gid)) {
    iphdr ip{.tos = path.grh.traffic_class, .ttl = path.grh.hop_limit, .protocol = IPPROTO_UDP};
    ip.version = 4;
    ip.ihl = sizeof ip / 4;
    std::memcpy(&ip.saddr, &source.gid[ipv4_in_gid], sizeof ip.saddr);
    std::memcpy(&ip.daddr, &path.grh.dgid.raw[ipv4_in_gid], sizeof ip.daddr);
    std::memcpy(&bytes[ip_offset], &ip, sizeof ip);
    return bytes;
  }
  const std::uint32_t first_word = 6U << 28U | std::uint32_t{path.grh.traffic_class} << 20U | path.grh.flow_label;
  const ibv_grh header{.version_tclass_flow = htobe32(first_word),
                       .next_hdr = over_udp ? std::uint8_t{IPPROTO_UDP} : infiniband_transport,
                       .hop_limit = path.grh.hop_limit,
                       .sgid = to_verbs(source.gid),
                       .dgid = path.grh.dgid};
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

RoutingHeader read_routing_header(const ibv_grh& header, const Port& receiver) {
  const std::uint32_t first_word = be32toh(header.version_tclass_flow);
  if (first_word >> 28U != 6) {
    iphdr ip{};
    std::memcpy(&ip, reinterpret_cast<const std::byte*>(&header) + ip_offset, sizeof ip);
    return {gid_of_ipv4(ip.saddr), gid_of_ipv4(ip.daddr), IBV_GID_TYPE_ROCE_V2, ip.tos, ip.ttl};
  }
  const ibv_gid_type roce_type = header.next_hdr == IPPROTO_UDP ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
  return {to_gid(header.sgid), to_gid(header.dgid), receiver.is_roce() ? roce_type : IBV_GID_TYPE_IB,
          static_cast<std::uint8_t>(first_word >> 20U), header.hop_limit};
}

}  // namespace model
