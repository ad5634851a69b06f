// librdmacm.
#include "model/adapter/world.hpp"

using namespace model;

namespace {

/// Runs `act(manager, id)`, which returns an error number, as a command on the id's channel.
template <class Act>
int command(rdma_cm_id* handle, Act act) {
  const Call call;
  CmId& id = call->cm.ids.at(handle);
  return as_status(id.events_channel().revoked ? EACCES : act(call->cm, id));
}

}  // namespace

#pragma GCC visibility push(default)

ibv_context** rdma_get_devices(int* count) {
  const Call call;
  std::deque<Hca>& hcas = call->hardware.fabric.hcas();
  auto* const list = new ibv_context*[hcas.size() + 1]();
  for (std::size_t index = 0; index < hcas.size(); ++index) list[index] = call->cm_context(hcas[index]);
  if (count != nullptr) *count = static_cast<int>(hcas.size());
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

// ---- Channels and events ----

rdma_event_channel* rdma_create_event_channel() {
  const Call call;
  auto channel = std::make_unique<CmChannel>();
  channel->fd = channel->events.descriptor();
  return channel->fd < 0 ? nullptr : call->cm.channels.add(std::move(channel));
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  const Call call;
  call->cm.destroy(call->cm.channels.at(channel));
}

int rdma_get_cm_event(rdma_event_channel* handle, rdma_cm_event** event) {
  Call call;
  CmChannel& channel = call->cm.channels.at(handle);
  if (channel.revoked) return as_status(EACCES);
  rdma_cm_event* const taken = call->cm.take_event(channel, call.lock());
  if (taken == nullptr) return as_status(EAGAIN);
  *event = taken;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  const Call call;
  call->cm.acknowledge(event);
  return 0;
}

// ---- Ids ----

int rdma_create_id(rdma_event_channel* handle, rdma_cm_id** id, void* user, rdma_port_space space) {
  const Call call;
  if (handle == nullptr || space != RDMA_PS_TCP) fatal("only ids with a channel, in RDMA_PS_TCP, are modelled");
  CmChannel& channel = call->cm.channels.at(handle);
  if (channel.revoked) return as_status(EACCES);
  *id = &call->cm.create_id(channel, user);
  return 0;
}

// If the channel is revoked, the id and its port number stay until the channel is destroyed.
int rdma_destroy_id(rdma_cm_id* handle) {
  return command(handle, [](ConnectionManager& cm, CmId& id) {
    cm.destroy(id);
    return 0;
  });
}

// The command goes to the new channel, so only the credentials of that one count.
int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* handle) {
  const Call call;
  if (handle == nullptr) fatal("only ids with a channel are modelled");
  CmChannel& channel = call->cm.channels.at(handle);
  if (channel.revoked) return as_status(EACCES);
  call->cm.migrate(call->cm.ids.at(id), channel);
  return 0;
}

int rdma_set_option(rdma_cm_id* handle, int level, int name, void* value, std::size_t size) {
  return command(handle, [&](ConnectionManager& /*cm*/, CmId& id) {
    if (level != RDMA_OPTION_ID || (name != RDMA_OPTION_ID_TOS && name != RDMA_OPTION_ID_ACK_TIMEOUT)) return ENOSYS;
    if (size != sizeof(std::uint8_t)) return EINVAL;
    const std::uint8_t byte = *static_cast<const std::uint8_t*>(value);
    if (name == RDMA_OPTION_ID_TOS) {
      id.type_of_service = byte;
    } else {
      id.ack_timeout = byte;
    }
    return 0;
  });
}

// These four need nothing of the kernel, nor of the provider.

__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  const Call call;
  if (ece->vendor_id == 0 || ece->comp_mask != 0) return as_status(EINVAL);
  call->cm.ids.at(id).ours.ece = *ece;
  return 0;
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  const Call call;
  *ece = call->cm.ids.at(id).theirs.value_or(CmTerms{}).ece;
  return 0;
}

// ---- Connections ----

int rdma_bind_addr(rdma_cm_id* handle, sockaddr* address) {
  return command(handle, [&](ConnectionManager& cm, CmId& id) { return cm.bind(id, address); });
}

int rdma_listen(rdma_cm_id* handle, int backlog) {
  return command(handle, [&](ConnectionManager& cm, CmId& id) { return cm.listen(id, backlog); });
}

int rdma_resolve_addr(rdma_cm_id* handle, sockaddr* source, sockaddr* target, int limit_ms) {
  return command(handle,
                 [&](ConnectionManager& cm, CmId& id) { return cm.resolve_address(id, source, target, limit_ms); });
}

int rdma_resolve_route(rdma_cm_id* handle, int /*limit_ms*/) {
  return command(handle, [](ConnectionManager& cm, CmId& id) { return cm.resolve_route(id); });
}

int rdma_init_qp_attr(rdma_cm_id* handle, ibv_qp_attr* attributes, int* mask) {
  return command(handle,
                 [&](ConnectionManager& cm, CmId& id) { return cm.describe_transition(id, *attributes, *mask); });
}

int rdma_connect(rdma_cm_id* handle, rdma_conn_param* offer) {
  return command(handle, [&](ConnectionManager& cm, CmId& id) { return cm.connect(id, *offer); });
}

int rdma_accept(rdma_cm_id* handle, rdma_conn_param* offer) {
  return command(handle, [&](ConnectionManager& cm, CmId& id) { return cm.accept(id, *offer); });
}

int rdma_reject(rdma_cm_id* handle, const void* private_data, std::uint8_t size) {
  return command(handle, [&](ConnectionManager& cm, CmId& id) { return cm.reject(id, private_data, size); });
}

int rdma_establish(rdma_cm_id* handle) {
  return command(handle, [](ConnectionManager& cm, CmId& id) { return cm.establish(id); });
}

int rdma_disconnect(rdma_cm_id* handle) {
  return command(handle, [](ConnectionManager& cm, CmId& id) { return cm.disconnect(id); });
}

#pragma GCC visibility pop
