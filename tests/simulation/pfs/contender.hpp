// A program that competes with others of its kind, as one process's life.
#pragma once

#include "user.hpp"

namespace sim {

class Contender {
 public:
  Contender(Network& network, const Excuses& excuses, Process& process)
      : stage_(network.stage()),
        world_(stage_.world),
        excuses_(excuses),
        process_(process),
        client_(open_client(network, process)) {}

 protected:
  [[nodiscard]] bool goes_on_until(Instant end) const { return world_.now() < end && !process_.is_dead(); }

  /// Only a fault may have made the call fail, which began at `start`.
  void require_excuse(const Error& error, Instant start, Needs needs = Needs::keeper) const {
    world_.trace("{} fails: {}", process_.name(), error.message);
    require(process_.is_dead() || (is_of_a_fault(error.code) && excuses_.may_fail(process_.host(), needs, start)),
            "a call of {} has failed for no good reason: {}", process_.name(), error.message);
  }

  Stage& stage_;
  World& world_;
  const Excuses& excuses_;
  Process& process_;
  pfs::Client client_;
};

}  // namespace sim
