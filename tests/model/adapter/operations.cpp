#include "model/adapter/operations.hpp"

#include <cstring>

#include "model/adapter/world.hpp"

// tests/bench/model leaves out of its counts whatever runs inside a function of this namespace.
namespace model::operations {

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
  const Call call;
  return call->queue_pairs.at(pair).post_send(first, refused);
}

int post_recv(ibv_qp* pair, ibv_recv_wr* first, ibv_recv_wr** refused) {
  const Call call;
  return call->queue_pairs.at(pair).post_receive(first, refused);
}

int post_srq_recv(ibv_srq* queue, ibv_recv_wr* first, ibv_recv_wr** refused) {
  const Call call;
  return post_receives(call->shared_queues.at(queue).receives, first, refused, call.violations());
}

int poll_cq(ibv_cq* queue, int room, ibv_wc* into) {
  const Call call;
  return call->completion_queues.at(queue).poll({into, static_cast<std::size_t>(room)});
}

int req_notify_cq(ibv_cq* queue, int solicited_only) {
  const Call call;
  call->completion_queues.at(queue).arm(solicited_only != 0);
  return 0;
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* extended,
                    std::size_t size) {
  std::memset(extended, 0, size);
  return ibv_query_device(context, &extended->orig_attr);
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* attributes, std::size_t /*size*/) {
  constexpr std::uint8_t link_up = 5;
  constexpr std::uint8_t polling = 2;
  constexpr std::uint8_t four_lanes = 2;
  const std::map<unsigned, std::uint8_t> speeds{{40, 4}, {56, 16}, {100, 32}, {200, 64}, {400, 128}};
  const Call call;
  ++call->hardware.counters.port_queries;
  const Port* const port = call->contexts.at(verbs_get_ctx(context)).hca().port(number);
  if (port == nullptr) return call.violations().refuse(EINVAL, "ibv_query_port: there is no port {}", number);
  *attributes = {.state = port->up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                 .max_mtu = IBV_MTU_4096,
                 .active_mtu = port->mtu,
                 .gid_tbl_len = port->gid_table_size,
                 .max_msg_sz = port->owner->provider->max_message_bytes,
                 .pkey_tbl_len = static_cast<std::uint16_t>(port->pkeys.size()),
                 .lid = port->lid,
                 .sm_lid = port->is_roce() ? std::uint16_t{0} : std::uint16_t{1},
                 .active_width = four_lanes,
                 .active_speed = speeds.contains(port->gigabits) ? speeds.at(port->gigabits) : std::uint8_t{1},
                 .phys_state = port->up ? link_up : polling,
                 .link_layer = port->link_layer,
                 .flags = port->is_roce() ? std::uint8_t{IBV_QPF_GRH_REQUIRED} : std::uint8_t{0}};
  return 0;
}

}  // namespace model::operations

void model::install_operations(verbs_context& context) {
  context.sz = sizeof context;
  context.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.context.ops.post_send = operations::post_send;
  context.context.ops.post_recv = operations::post_recv;
  context.context.ops.post_srq_recv = operations::post_srq_recv;
  context.context.ops.poll_cq = operations::poll_cq;
  context.context.ops.req_notify_cq = operations::req_notify_cq;
  context.query_device_ex = operations::query_device_ex;
  context.query_port = operations::query_port;
}
