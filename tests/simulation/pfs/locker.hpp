// Programs that raise one counter: each takes a lock, reads it, writes it and syncs.
#pragma once

#include "contender.hpp"

namespace sim {

/// What the lockers of one run have done. The file holds the number of the last step in place of a count, so that a
/// value tells which steps it includes.
struct Counter {
  static constexpr std::string_view path = "/counter";
  /// An index of `steps`. The first stands for the empty file.
  using StepNumber = std::uint64_t;

  struct Step {
    StepNumber previous = 0;
    bool is_forbidden = false;  ///< It began when another had taken its lock.
  };

  /// From a set_locks() that has succeeded, until its caller begins to let go.
  struct Tenure {
    const Process* process;
    Instant asked_at;
    Instant granted_at;
    bool is_superseded = false;
  };

  /// `value` was read by a call that began after `confirmed_before` was confirmed.
  void check_value(StepNumber value, StepNumber confirmed_before) const;
  [[nodiscard]] bool includes(StepNumber value, StepNumber step) const;

  std::vector<Step> steps{1};
  StepNumber last_confirmed = 0;
  std::list<Tenure> tenures;
};

class Locker : public Contender {
 public:
  using Shared = Counter;

  Locker(Network& network, const Excuses& excuses, Process& process, Counter& counter)
      : Contender(network, excuses, process), counter_(counter) {}

  void work_until(Instant end);
  /// For when the faults and the other lockers have ended: the lock is free, and the counter is right.
  void check_the_end();

 private:
  [[nodiscard]] Result<pfs::File> open(Duration cache_time);
  /// False if `file` is of no more use.
  bool take_turn(pfs::File& file, bool caches);
  void supersede_others(Instant asked_at);
  Result<void> count(pfs::File& file, bool caches, const Counter::Tenure& tenure);
  Result<Counter::StepNumber> raise(pfs::File& file, Counter::StepNumber value, const Counter::Tenure& tenure);
  void judge(const Error& error, Instant asked_at);

  Counter& counter_;
};

}  // namespace sim
