// The verbs objects that are little more than their struct of rdma-core.
#pragma once

#include "model/adapter/event_queue.hpp"
#include "model/adapter/fabric.hpp"
#include "model/adapter/memory.hpp"

namespace model {

struct Context : verbs_context {
  base::Descriptor commands{eventfd(0, EFD_CLOEXEC)};
  EventQueue<ibv_async_event> events;

  [[nodiscard]] Hca& hca() const { return *static_cast<Hca*>(context.device); }
  [[nodiscard]] static Context& of(ibv_context* handle) { return *static_cast<Context*>(verbs_get_ctx(handle)); }
};

struct Domain : ibv_pd {};

struct CompletionChannel : ibv_comp_channel {
  EventQueue<ibv_cq*> events;
};

struct AddressHandle : ibv_ah {
  ibv_ah_attr path;
};

struct Receive {
  std::uint64_t id = 0;
  std::vector<ibv_sge> entries;
};

struct ReceiveQueue {
  std::uint32_t depth = 0;
  std::uint32_t max_entries = 0;
  /// A receive holds its slot until its completion is polled.
  std::uint32_t slots_taken = 0;
  std::deque<Receive> waiting;
};

struct SharedReceiveQueue : ibv_srq {
  Charge charge;
  ReceiveQueue receives;
};

}  // namespace model
