// What is kept, for a while, of a soft-RoCE link whose path has died. Neither part can go at once:
//
// - Destroying the queue pair waits for its packets, and ARP holds those for three seconds.
// - Destroying the id sends a disconnect. If that waits in the peer's network card until its port returns, the
//   peer's kernel answers before it can send, and its adapter then never connects again.
#pragma once

#include "ib/queues/adapter.hpp"

namespace bmi::ib {

struct Remains {
  std::shared_ptr<Adapter> adapter;
  Owned<rdma_cm_id> id;
  Group::RestingPair pair;
  Clock::time_point until;
};

}  // namespace bmi::ib
