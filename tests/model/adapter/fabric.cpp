#include "model/adapter/fabric.hpp"

#include <bit>

#include "model/adapter/violation.hpp"

namespace model {

Gid to_gid(const ibv_gid& gid) { return std::bit_cast<Gid>(gid); }
ibv_gid to_verbs(const Gid& gid) { return std::bit_cast<ibv_gid>(gid); }
bool is_ipv4(const Gid& gid) { return gid[0] == 0 && gid[10] == 0xff && gid[11] == 0xff; }

const GidEntry* Port::gid_at(int index) const {
  const auto found = gids.find(index);
  return found == gids.end() ? nullptr : &found->second;
}

std::optional<std::uint8_t> Port::index_of(const Gid& gid, ibv_gid_type type) const {
  for (const auto& [index, entry] : gids) {
    if (entry.gid == gid && entry.type == type) return static_cast<std::uint8_t>(index);
  }
  return std::nullopt;
}

std::optional<base::SocketAddress> Port::address() const {
  return interface ? base::SocketAddress::parse(interface->address) : std::nullopt;
}

bool Port::reaches(const Port& other) const {
  return up && other.up && !cut && !other.cut && fabric == other.fabric && link_layer == other.link_layer;
}

std::optional<std::string> Port::fault_in(const ibv_ah_attr& path) const {
  if (path.sl > 15) return fmt::format("the service level {} does not fit 4 bits", path.sl);
  if (is_roce() && path.is_global == 0) return "RoCE needs is_global";
  if (!is_roce() && path.dlid == 0) return "InfiniBand needs a dlid";
  if (path.is_global == 0) return std::nullopt;
  const GidEntry* const source = gid_at(path.grh.sgid_index);
  if (source == nullptr) return fmt::format("{} has no GID at index {}", name, path.grh.sgid_index);
  if (!is_roce()) return std::nullopt;
  if (!interface) return fmt::format("GID {} of {} is another container's", path.grh.sgid_index, name);
  if (is_ipv4(source->gid) != is_ipv4(to_gid(path.grh.dgid))) return "one GID is an IPv4 address, and one is not";
  return std::nullopt;
}

QueuePair* Hca::queue_pair(std::uint32_t number) const {
  const auto found = queue_pairs.find(number);
  return found == queue_pairs.end() ? nullptr : found->second;
}

Fabric::Fabric(const Profile& profile) {
  for (const HcaSpec& spec : profile.hcas) {
    const std::string node = fmt::format("uverbs{}", hcas_.size());
    Hca& hca = hcas_.emplace_back();
    hca.provider = spec.provider;
    hca.guid = spec.guid();
    hca.node_type = spec.provider->node_type;
    hca.transport_type = hca.node_type == IBV_NODE_CA ? IBV_TRANSPORT_IB : IBV_TRANSPORT_UNSPECIFIED;
    spec.name.copy(hca.name, sizeof hca.name - 1);
    node.copy(hca.dev_name, sizeof hca.dev_name - 1);
    ("/sys/class/infiniband_verbs/" + node).copy(hca.dev_path, sizeof hca.dev_path - 1);
    ("/sys/class/infiniband/" + spec.name).copy(hca.ibdev_path, sizeof hca.ibdev_path - 1);
    for (const PortSpec& port : spec.ports) {
      const std::string name = spec.ports.size() == 1 ? spec.name : fmt::format("{}:{}", spec.name, port.number);
      ports_.push_back(&hca.ports.emplace_back(Port{port, &hca, name}));
    }
  }
}

Port& Fabric::named(std::string_view name) const {
  for (Port* port : ports_) {
    if (port->name == name) return *port;
  }
  fatal(fmt::format("this profile has no port \"{}\"", name));
}

Port* Fabric::holder_of(const base::SocketAddress& address) const {
  for (Port* port : ports_) {
    const auto own = port->address();
    if (own && own->same_host(address)) return port;
  }
  return nullptr;
}

Port* Fabric::destination(const Port& from, const ibv_ah_attr& path) const {
  for (Port* port : ports_) {
    if (!from.reaches(*port)) continue;
    if (!from.is_roce() && port->lid != path.dlid) continue;
    if (path.is_global == 0) return port;
    if (port->index_of(to_gid(path.grh.dgid), from.gid_at(path.grh.sgid_index)->type)) return port;
  }
  return nullptr;
}

Port* Fabric::answer_arp(const Port& from, const base::SocketAddress& address) const {
  Port* const holder = holder_of(address);
  if (holder == nullptr) return nullptr;
  const auto hears = [&](const Port& port) { return from.reaches(port) && pkeys_match(from.pkeys[0], port.pkeys[0]); };
  for (Port* port : ports_) {
    const auto own = port->address();
    if (port->answers_all_arp && own && own->same_subnet(address, subnet_bits) && hears(*port)) return port;
  }
  return hears(*holder) ? holder : nullptr;
}

}  // namespace model
