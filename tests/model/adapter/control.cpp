#include "model/control.hpp"

#include "model/adapter/reliable_pair.hpp"
#include "model/adapter/world.hpp"
#include "model/host/interfaces.hpp"
#include "model/host/sysfs.hpp"

namespace model {
namespace {

void announce(const Call& call, const Port& port, ibv_event_type type) {
  for (Context& context : call->contexts.all()) {
    if (&context.hca() == port.owner) context.events.push({.element = {.port_num = port.number}, .event_type = type});
  }
}

/// Sets one of the fields that sysfs shows. False if it had that value.
template <class Value>
bool change(Port& port, Value PortSpec::* field, const Value& value) {
  if (port.*field == value) return false;
  port.*field = value;
  write_port_state(port);
  return true;
}

Connection describe(const ReliablePair& pair) {
  const ibv_ah_attr& path = pair.attributes().ah_attr;
  Connection connection = pair.record;
  connection.number = pair.qp_num;
  connection.port = pair.port().name;
  if (const Port* const peer = pair.peer_port()) connection.peer_port = peer->name;
  connection.service_level = path.sl;
  connection.traffic_class = path.is_global != 0 ? path.grh.traffic_class : 0;
  connection.gid_index = path.is_global != 0 ? path.grh.sgid_index : 0;
  connection.pkey = pair.pkey();
  return connection;
}

std::vector<QueuePair*> running_datagram_pairs(const Call& call) {
  std::vector<QueuePair*> running;
  for (const Hca& hca : call->hardware.fabric.hcas()) {
    for (const auto& [number, pair] : hca.queue_pairs) {
      if (pair->qp_type == IBV_QPT_UD && pair->attributes().qp_state == IBV_QPS_RTS) running.push_back(pair);
    }
  }
  return running;
}

}  // namespace

// ---- Observing ----

std::string profile_name() { return Call()->profile.name; }

std::vector<std::string> port_names() {
  const Call call;
  std::vector<std::string> names;
  for (const Port* port : call->hardware.fabric.ports()) names.push_back(port->name);
  return names;
}

Counters counters() {
  const Call call;
  Counters now = call->hardware.counters;
  for (const Port* port : call->hardware.fabric.ports()) {
    now.bytes_sent[port->name] = port->bytes_sent;
    now.bytes_received[port->name] = port->bytes_received;
  }
  now.queue_pairs = call->queue_pairs.size();
  now.address_handles = call->address_handles.size();
  now.regions = call->hardware.memory.region_count();
  now.pinned_regions = call->hardware.memory.pinned_region_count();
  now.locked_bytes = call->hardware.memory.locked_bytes();
  return now;
}

void reset_counters() {
  const Call call;
  call->hardware.counters = {};
  for (Port* port : call->hardware.fabric.ports()) port->bytes_sent = port->bytes_received = 0;
}

std::vector<Connection> connections() {
  const Call call;
  std::vector<Connection> all;
  for (const Hca& hca : call->hardware.fabric.hcas()) {
    for (const auto& [number, pair] : hca.queue_pairs) {
      const auto* const reliable = dynamic_cast<const ReliablePair*>(pair);
      if (reliable != nullptr && reliable->can_receive()) all.push_back(describe(*reliable));
    }
  }
  return all;
}

std::vector<std::uint32_t> datagram_queues() {
  const Call call;
  std::vector<std::uint32_t> numbers;
  for (const QueuePair* pair : running_datagram_pairs(call)) numbers.push_back(pair->qp_num);
  return numbers;
}

std::map<std::string, std::vector<int>> completion_vectors() {
  const Call call;
  std::map<std::string, std::vector<int>> vectors;
  for (const CompletionQueue& queue : call->completion_queues.all()) {
    vectors[queue.context->device->name].push_back(queue.vector());
  }
  for (auto& [hca, numbers] : vectors) std::ranges::sort(numbers);
  return vectors;
}

// ---- Acting ----

void move_to_fabric(std::string_view port, int fabric) { Call()->hardware.fabric.named(port).fabric = fabric; }
void set_cable_cut(std::string_view port, bool cut) { Call()->hardware.fabric.named(port).cut = cut; }
void answer_arp_from(std::string_view port) { Call()->hardware.fabric.named(port).answers_all_arp = true; }
void drop_datagrams(double share) { Call()->hardware.datagram_loss = share; }
bool pin_pages() { return Call()->hardware.memory.set_pinning(true); }
void tolerate_violations() { Call().violations().set_tolerated(true); }
std::vector<std::string> take_violations() { return Call().violations().take(); }

void set_port_up(std::string_view name, bool up) {
  const Call call;
  Port& port = call->hardware.fabric.named(name);
  if (!change(port, &PortSpec::up, up)) return;
  if (port.interface) set_carrier(*port.interface, up);
  announce(call, port, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void set_lid(std::string_view name, std::uint16_t lid) {
  const Call call;
  Port& port = call->hardware.fabric.named(name);
  if (change(port, &PortSpec::lid, lid)) announce(call, port, IBV_EVENT_LID_CHANGE);
}

void set_pkeys(std::string_view name, const std::vector<std::uint16_t>& pkeys) {
  const Call call;
  Port& port = call->hardware.fabric.named(name);
  std::vector<std::uint16_t> table = pkeys;
  table.resize(port.pkeys.size());
  if (change(port, &PortSpec::pkeys, table)) announce(call, port, IBV_EVENT_PKEY_CHANGE);
}

void set_gigabits(std::string_view name, unsigned gigabits) {
  const Call call;
  change(call->hardware.fabric.named(name), &PortSpec::gigabits, gigabits);
}

void fail_datagram_queues() {
  const Call call;
  for (QueuePair* pair : running_datagram_pairs(call)) pair->fail();
}

void change_credentials() {
  const Call call;
  for (CmChannel& channel : call->cm.channels.all()) channel.revoked = true;
}

void restore() {
  const Fabric original(Call()->profile);
  for (const Port* port : original.ports()) {
    move_to_fabric(port->name, 0);
    set_cable_cut(port->name, false);
    set_lid(port->name, port->lid);
    set_pkeys(port->name, port->pkeys);
    set_gigabits(port->name, port->gigabits);
    set_port_up(port->name, true);
  }
  reset_counters();
  const Call call;
  for (Port* port : call->hardware.fabric.ports()) port->answers_all_arp = false;
  call->hardware.datagram_loss = 0;
  std::ignore = call->hardware.memory.set_pinning(false);
  call.violations().set_tolerated(false);
  std::ignore = call.violations().take();
}

}  // namespace model
