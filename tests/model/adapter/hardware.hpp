// What all queue pairs and connections share.
#pragma once

#include "model/adapter/fabric.hpp"
#include "model/adapter/memory.hpp"
#include "model/adapter/scheduler.hpp"
#include "model/adapter/violation.hpp"
#include "model/control.hpp"

namespace model {

struct Hardware {
  Scheduler scheduler;
  Fabric fabric;
  Memory memory;
  Violations violations;
  Counters counters;  ///< Only the plain counts of events are kept up to date.
  double datagram_loss = 0;
};

}  // namespace model
