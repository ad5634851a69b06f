// libibverbs: completion queues, shared receive queues, queue pairs and address handles.
#include <unistd.h>

#include <bit>

#include "model/adapter/datagram_pair.hpp"
#include "model/adapter/reliable_pair.hpp"
#include "model/adapter/routing_header.hpp"
#include "model/adapter/world.hpp"

using namespace model;

namespace {

constexpr std::size_t completion_bytes = 64;
/// ECE names its vendor by the PCI id, where ibv_device_attr has the IEEE's.
constexpr std::uint32_t mellanox = 0x15b3;

/// Queues are rings of a power of two, and are locked memory.
std::size_t receive_queue_bytes(std::size_t depth, std::size_t entries) {
  return depth == 0 ? 0 : std::bit_ceil(depth * sizeof(ibv_sge) * std::bit_ceil(entries));
}

bool fits(const ibv_qp_cap& asked, const Provider& provider) {
  return std::cmp_less_equal(std::max(asked.max_send_wr, asked.max_recv_wr), provider.max_requests) &&
         std::cmp_less_equal(std::max(asked.max_send_sge, asked.max_recv_sge), provider.max_entries);
}

}  // namespace

#pragma GCC visibility push(default)

// ---- Completions ----

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Call call;
  auto channel = std::make_unique<CompletionChannel>();
  channel->context = context;
  channel->fd = channel->events.descriptor();
  return channel->fd < 0 ? nullptr : call->completion_channels.add(std::move(channel));
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const Call call;
  if (call->completion_queues.any([&](const ibv_cq& queue) { return queue.channel == channel; })) {
    return call.violations().refuse(EBUSY, "a completion channel is destroyed before its queues");
  }
  call->completion_channels.erase(call->completion_channels.at(channel));
  return 0;
}

ibv_cq* ibv_create_cq(ibv_context* context, int size, void* user, ibv_comp_channel* channel, int vector) {
  const Call call;
  const Provider& provider = *call->contexts.at(verbs_get_ctx(context)).hca().provider;
  if (size < 1 || size > provider.max_completions || vector < 0 || vector >= provider.completion_vectors) {
    return no_handle(call.violations().refuse(EINVAL, "no completion queue has {} entries on vector {}", size, vector));
  }
  if (channel != nullptr && call->completion_channels.at(channel).context != context) {
    return no_handle(call.violations().refuse(EINVAL, "a completion queue's channel is of another context"));
  }
  auto charge = call->hardware.memory.charge(std::bit_ceil(static_cast<std::size_t>(size) + 1) * completion_bytes);
  if (!charge) return no_handle(ENOMEM);
  const ibv_cq handle{.context = context, .channel = channel, .cq_context = user, .cqe = size};
  return call->completion_queues.add(
      std::make_unique<CompletionQueue>(handle, vector, std::move(*charge), call.violations()));
}

int ibv_destroy_cq(ibv_cq* handle) {
  const Call call;
  const CompletionQueue& queue = call->completion_queues.at(handle);
  if (call->queue_pairs.any([&](const ibv_qp& pair) { return pair.send_cq == handle || pair.recv_cq == handle; })) {
    return call.violations().refuse(EBUSY, "a completion queue is destroyed before its queue pairs");
  }
  if (queue.unacknowledged_events != 0) fatal("VIOLATION: ibv_destroy_cq would wait for ever for ibv_ack_cq_events");
  if (queue.channel != nullptr) {
    call->completion_channels.at(queue.channel).events.erase_if([&](const ibv_cq* woken) { return woken == handle; });
  }
  Context::of(queue.context).events.erase_if([&](const ibv_async_event& event) { return event.element.cq == handle; });
  call->completion_queues.erase(queue);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** user) {
  Call call;
  const auto woken = call->completion_channels.at(channel).events.take(call.lock());
  if (!woken) return as_status(EAGAIN);
  ++call->completion_queues.at(*woken).unacknowledged_events;
  *queue = *woken;
  *user = (*woken)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* queue, unsigned count) {
  const Call call;
  unsigned& unacknowledged = call->completion_queues.at(queue).unacknowledged_events;
  if (count > unacknowledged) call.violations().report("{} events are acknowledged, of {}", count, unacknowledged);
  unacknowledged -= count;
}

// ---- Shared receive queues ----

ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* wanted) {
  const Call call;
  const Provider& provider = *Context::of(call->domains.at(domain).context).hca().provider;
  const ibv_srq_attr& asked = wanted->attr;
  if (provider.max_shared_receives == 0) return no_handle(EOPNOTSUPP);
  if (asked.max_wr == 0 || std::cmp_greater(asked.max_wr, provider.max_shared_receives) ||
      std::cmp_greater(asked.max_sge, provider.max_entries)) {
    return no_handle(call.violations().refuse(EINVAL, "a shared receive queue is empty, or larger than the HCA's"));
  }
  auto charge = call->hardware.memory.charge(receive_queue_bytes(asked.max_wr + 1, asked.max_sge + 1));
  if (!charge) return no_handle(ENOMEM);
  const ibv_srq handle{.context = domain->context, .srq_context = wanted->srq_context, .pd = domain};
  return call->shared_queues.add(std::make_unique<SharedReceiveQueue>(
      SharedReceiveQueue{handle, std::move(*charge), {asked.max_wr, asked.max_sge}}));
}

int ibv_destroy_srq(ibv_srq* queue) {
  const Call call;
  if (call->queue_pairs.any([&](const ibv_qp& pair) { return pair.srq == queue; })) {
    return call.violations().refuse(EBUSY, "a shared receive queue is destroyed before its queue pairs");
  }
  call->shared_queues.erase(call->shared_queues.at(queue));
  return 0;
}

// ---- Queue pairs ----

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  const Call call;
  ibv_context* const context = call->domains.at(domain).context;
  const Provider& provider = *Context::of(context).hca().provider;
  const bool reliable = wanted->qp_type == IBV_QPT_RC;
  if (reliable ? provider.max_reads_in == 0 : wanted->qp_type != IBV_QPT_UD) return no_handle(EOPNOTSUPP);
  if (call->completion_queues.at(wanted->send_cq).context != context ||
      call->completion_queues.at(wanted->recv_cq).context != context ||
      (wanted->srq != nullptr && call->shared_queues.at(wanted->srq).context != context)) {
    return no_handle(call.violations().refuse(EINVAL, "a queue pair's queues are of another context"));
  }
  ibv_qp_cap sizes = wanted->cap;
  if (wanted->srq != nullptr) sizes.max_recv_wr = sizes.max_recv_sge = 0;
  if (!fits(sizes, provider))
    return no_handle(call.violations().refuse(EINVAL, "a queue pair exceeds the HCA's limits"));
  // No call tells the limit on inline data, so asking for too much is how a program finds it.
  const auto layout = provider.lay_out(wanted->qp_type, sizes);
  if (!layout) return no_handle(EINVAL);
  auto charge = call->hardware.memory.charge(std::bit_ceil(std::size_t{sizes.max_send_wr} * layout->bytes) +
                                             receive_queue_bytes(sizes.max_recv_wr, sizes.max_recv_sge));
  if (!charge) return no_handle(ENOMEM);

  wanted->cap = sizes;
  wanted->cap.max_inline_data = layout->inline_bytes;
  std::unique_ptr<QueuePair> pair;
  if (reliable) {
    pair = std::make_unique<ReliablePair>(call->hardware, *domain, *wanted, std::move(*charge));
  } else {
    pair = std::make_unique<DatagramPair>(call->hardware, *domain, *wanted, std::move(*charge));
  }
  pair->record.inline_bytes_asked = sizes.max_inline_data;
  return call->queue_pairs.add(std::move(pair));
}

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* wanted, int mask) {
  const Call call;
  return call->queue_pairs.at(pair).modify(*wanted, mask);
}

int ibv_query_qp(ibv_qp* handle, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* initial) {
  const Call call;
  QueuePair& pair = call->queue_pairs.at(handle);
  *attributes = pair.attributes();
  pair.state = attributes->cur_qp_state = attributes->qp_state;
  *initial = {pair.qp_context, pair.send_cq, pair.recv_cq, pair.srq, attributes->cap, pair.qp_type, pair.signals_all()};
  return 0;
}

int ibv_destroy_qp(ibv_qp* handle) {
  Call call;
  const QueuePair& pair = call->queue_pairs.at(handle);
  // A device's events go to whichever thread reads them, and the real call waits for that thread.
  for (int waited_ms = 0; pair.unacknowledged_events != 0 && waited_ms < 10'000; ++waited_ms) {
    call.lock().unlock();
    usleep(1000);
    call.lock().lock();
  }
  if (pair.unacknowledged_events != 0) fatal("VIOLATION: ibv_destroy_qp would wait for ever for ibv_ack_async_event");
  call->queue_pairs.erase(pair);
  return 0;
}

int ibv_set_ece(ibv_qp* handle, ibv_ece* ece) {
  const Call call;
  QueuePair& pair = call->queue_pairs.at(handle);
  if (pair.hca().provider->ece_options == 0) return EOPNOTSUPP;
  if (ece->vendor_id != mellanox || ece->comp_mask != 0) return EINVAL;
  if (pair.can_receive()) call.violations().report("ibv_set_ece after the move to RTR has no effect");
  pair.record.ece = ece->options;
  return 0;
}

int ibv_query_ece(ibv_qp* handle, ibv_ece* ece) {
  const Call call;
  const QueuePair& pair = call->queue_pairs.at(handle);
  const std::uint32_t supported = pair.hca().provider->ece_options;
  if (supported == 0) return EOPNOTSUPP;
  // Options that are set read as none, until the move to RTR has shown which of them the HCA accepts.
  const bool undecided = pair.record.ece && !pair.can_receive();
  *ece = {.vendor_id = mellanox, .options = undecided ? 0 : pair.record.ece.value_or(supported) & supported};
  return 0;
}

// ---- Address handles ----

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* path) {
  const Call call;
  const Port* const port = Context::of(call->domains.at(domain).context).hca().port(path->port_num);
  const auto fault = port != nullptr ? port->fault_in(*path) : "the HCA has no such port";
  if (fault) return no_handle(call.violations().refuse(EINVAL, "ibv_create_ah: {}", *fault));
  return call->address_handles.add(std::make_unique<AddressHandle>(AddressHandle{{domain->context, domain}, *path}));
}

int ibv_destroy_ah(ibv_ah* handle) {
  const Call call;
  const AddressHandle& address = call->address_handles.at(handle);
  if (call->queue_pairs.any([&](const QueuePair& pair) { return pair.uses(address); })) {
    call.violations().report("an address handle is destroyed before the completion of a send that uses it is polled");
  }
  call->address_handles.erase(address);
  return 0;
}

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t number, ibv_wc* completion, ibv_grh* header,
                        ibv_ah_attr* path) {
  const Call call;
  *path = {.dlid = completion->slid, .sl = completion->sl, .port_num = number};
  if ((completion->wc_flags & IBV_WC_GRH) == 0) return 0;
  const Port& port = *call->contexts.at(verbs_get_ctx(context)).hca().port(number);
  const RoutingHeader sender = read_routing_header(*header, port);
  const auto index = port.index_of(sender.destination, sender.type);
  if (!index) return as_status(ENOENT);
  path->is_global = 1;
  path->grh = {.dgid = to_verbs(sender.source),
               .sgid_index = *index,
               .hop_limit = sender.hop_limit,
               .traffic_class = sender.traffic_class};
  return 0;
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* domain, ibv_wc* completion, ibv_grh* header, std::uint8_t port) {
  ibv_ah_attr path{};
  if (ibv_init_ah_from_wc(domain->context, port, completion, header, &path) != 0) return nullptr;
  return ibv_create_ah(domain, &path);
}

#pragma GCC visibility pop
