// libibverbs: devices, their tables and events, protection domains and memory.
#include <endian.h>
#include <net/if.h>

#include "model/adapter/world.hpp"

using namespace model;

namespace {

Context& context_at(const Call& call, ibv_context* handle) { return call->contexts.at(verbs_get_ctx(handle)); }

/// Where an event is counted until it is acknowledged. Null for one that concerns no object.
unsigned* unacknowledged_count(const Call& call, const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR: return &call->completion_queues.at(event.element.cq).unacknowledged_events;
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return &call->queue_pairs.at(event.element.qp).unacknowledged_events;
    default: return nullptr;
  }
}

}  // namespace

#pragma GCC visibility push(default)

// ---- Devices ----

ibv_device** ibv_get_device_list(int* count) {
  const Call call;
  std::deque<Hca>& hcas = call->hardware.fabric.hcas();
  auto* const list = new ibv_device*[hcas.size() + 1]();
  for (std::size_t index = 0; index < hcas.size(); ++index) list[index] = &hcas[index];
  if (count != nullptr) *count = static_cast<int>(hcas.size());
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }
__be64 ibv_get_device_guid(ibv_device* device) { return htobe64(static_cast<Hca*>(device)->guid); }
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

ibv_context* ibv_open_device(ibv_device* device) {
  const Call call;
  return call->open_context(*static_cast<Hca*>(device));
}

int ibv_close_device(ibv_context* handle) {
  const Call call;
  const Context& context = context_at(call, handle);
  const auto is_its = [&](const auto& object) { return object.context == handle; };
  if (call->domains.any(is_its) || call->completion_queues.any(is_its) || call->completion_channels.any(is_its)) {
    return as_status(call.violations().refuse(EBUSY, "a context is closed before its objects, which then leak"));
  }
  call->contexts.erase(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  constexpr int plenty = 1 << 17;
  const Call call;
  const Hca& hca = context_at(call, context).hca();
  const Provider& provider = *hca.provider;
  const bool shares = provider.max_shared_receives > 0;
  *attributes = {.fw_ver = "model",
                 .node_guid = htobe64(hca.guid),
                 .sys_image_guid = htobe64(hca.guid),
                 .max_mr_size = UINT64_MAX,
                 .page_size_cap = ~std::uint64_t{0xfff},
                 .vendor_id = provider.vendor_id,
                 .vendor_part_id = provider.part_id,
                 .max_qp = plenty,
                 .max_qp_wr = provider.max_requests,
                 .max_sge = provider.max_entries,
                 .max_sge_rd = provider.max_read_entries,
                 .max_cq = plenty,
                 .max_cqe = provider.max_completions,
                 .max_mr = plenty,
                 .max_pd = plenty,
                 .max_qp_rd_atom = provider.max_reads_in,
                 .max_qp_init_rd_atom = provider.max_reads_out,
                 .max_ah = plenty,
                 .max_srq = shares ? plenty : 0,
                 .max_srq_wr = provider.max_shared_receives,
                 .max_srq_sge = shares ? provider.max_entries : 0,
                 .max_pkeys = static_cast<std::uint16_t>(hca.ports.front().pkeys.size()),
                 .phys_port_cnt = static_cast<std::uint8_t>(hca.ports.size())};
  return 0;
}

// The macro of this name calls it only for a context that has no table of functions.
int(ibv_query_port)(ibv_context* /*context*/, std::uint8_t /*port*/, _compat_ibv_port_attr* /*attributes*/) {
  fatal("the old ibv_query_port is not modelled");
}

// ---- A port's tables ----

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t number, std::uint32_t index, ibv_gid_entry* into,
                      std::uint32_t /*flags*/, std::size_t /*size*/) {
  const Call call;
  const Port* const port = context_at(call, context).hca().port(number);
  if (port == nullptr || std::cmp_greater_equal(index, port->gid_table_size)) return EINVAL;
  const GidEntry* const entry = port->gid_at(static_cast<int>(index));
  if (entry == nullptr) return ENODATA;
  *into = {to_verbs(entry->gid), index, number, entry->type, if_nametoindex(entry->interface.c_str())};
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
  ibv_gid_entry entry{};
  const int error = ibv_query_gid_ex(context, port, static_cast<std::uint32_t>(index), &entry, 0);
  *gid = entry.gid;
  return as_status(error == ENODATA ? 0 : error);
}

int ibv_query_pkey(ibv_context* context, std::uint8_t number, int index, __be16* pkey) {
  const Call call;
  const Port* const port = context_at(call, context).hca().port(number);
  if (port == nullptr || index < 0 || index >= std::ssize(port->pkeys)) return as_status(ENOENT);
  *pkey = htobe16(port->pkeys[static_cast<std::size_t>(index)]);
  return 0;
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t port, __be16 pkey) {
  __be16 found = 0;
  for (int index = 0; ibv_query_pkey(context, port, index, &found) == 0; ++index) {
    if (found == pkey) return index;
  }
  return -1;
}

// ---- Asynchronous events ----

int ibv_get_async_event(ibv_context* context, ibv_async_event* into) {
  Call call;
  const auto event = context_at(call, context).events.take(call.lock());
  if (!event) return as_status(EAGAIN);
  if (unsigned* const count = unacknowledged_count(call, *event)) ++*count;
  *into = *event;
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  const Call call;
  if (unsigned* const count = unacknowledged_count(call, *event)) --*count;
}

// ---- Protection domains and memory ----

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Call call;
  return call->domains.add(std::make_unique<Domain>(Domain{{.context = &context_at(call, context).context}}));
}

int ibv_dealloc_pd(ibv_pd* handle) {
  const Call call;
  const Domain& domain = call->domains.at(handle);
  const auto is_its = [&](const auto& object) { return object.pd == handle; };
  if (call->hardware.memory.has_region_in(domain) || call->queue_pairs.any(is_its) || call->shared_queues.any(is_its) ||
      call->address_handles.any(is_its)) {
    return call.violations().refuse(EBUSY, "a protection domain is destroyed before its objects");
  }
  call->domains.erase(domain);
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, std::size_t size, std::uint64_t iova, unsigned access) {
  const Call call;
  const bool peer_writes = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (peer_writes && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return no_handle(call.violations().refuse(EINVAL, "a region that a peer may write needs IBV_ACCESS_LOCAL_WRITE"));
  }
  if (size == 0 || (iova - reinterpret_cast<std::uintptr_t>(start)) % page_bytes() != 0) {
    return no_handle(call.violations().refuse(EINVAL, "a region is empty, or its iova has another offset in the page"));
  }
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) return no_handle(EOPNOTSUPP);
  return call->hardware.memory.add(call->domains.at(domain), start, size, iova, access);
}

ibv_mr*(ibv_reg_mr)(ibv_pd* domain, void* start, std::size_t size, int access) {
  return ibv_reg_mr_iova2(domain, start, size, reinterpret_cast<std::uintptr_t>(start), static_cast<unsigned>(access));
}

int ibv_dereg_mr(ibv_mr* region) {
  const Call call;
  call->hardware.memory.remove(*region);
  return 0;
}

#pragma GCC visibility pop
