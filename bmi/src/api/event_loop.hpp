// Gives the parts of a context their turns, runs its timers, and decides how it waits.
//
// A round polls the methods, whose events only change the core's own state and mark what is dirty.
// Then it pumps, which is where the core calls the methods and destroys what has failed.
#pragma once

#include "connect/admission.hpp"
#include "runtime/listeners.hpp"
#include "runtime/wait_set.hpp"

namespace bmi::core {

class EventLoop {
 public:
  struct Parts {
    Runtime& runtime;
    Methods& methods;
    Listeners& listeners;
    LinkTable& links;
    ChannelTable& channels;
    Timers<Dialler>& diallers;
    Arrivals& arrivals;
    Peers& peers;
    Admission& admission;
    const Membership& membership;
  };

  explicit EventLoop(const Parts& parts);

  [[gnu::noinline]] void read_clock();
  void pump() {
    if (parts_.runtime.work.is_raised()) pump_all();
  }
  /// The caller may have been away for any time, so its next call gets a full round with a scan.
  void note_absence();

  /// Whether the caller may have the completions that are waiting in place of a round, as after a send that
  /// completed at once. Never twice in a row, and only after calls that came close together,
  /// so it delays nothing by more than a call.
  [[nodiscard]] bool try_skip_round() {
    Runtime& runtime = parts_.runtime;
    if (!may_skip_round_ || !runtime.operations.has_completions() || runtime.work.is_raised()) return false;
    may_skip_round_ = false;
    runtime.clock.start_round();
    return true;
  }
  /// Runs a round, without sleeping.
  void poll();
  /// Runs rounds until there is a completion or a new arrival, the wait set is woken, or `limit` passes.
  void wait(Clock::duration limit);
  /// For a close: runs a round, and sleeps a little unless that has ended the last channel.
  void step_towards_close();
  /// As Context::arm().
  [[nodiscard]] bool arm();

  /// Runs `step`. If memory runs out where no one link or channel can be blamed, all work in hand fails.
  template <class Step>
  void guard(Step step) {
    try {
      step();
    } catch (const std::bad_alloc&) {
      on_out_of_memory();
    }
  }
  [[gnu::cold, gnu::noinline]] void on_out_of_memory() noexcept;

  /// Ends `op` as Context::cancel() does, but for the reason given.
  void cancel(Op& op, Error why) const;
  [[nodiscard]] std::string describe_wait(const Op& op) const;

  [[nodiscard]] WaitSet& wait_set() { return wait_set_; }
  /// Aborts unless all state is consistent. Not for use inside a round.
  void check_invariants() const;

 private:
  [[gnu::noinline]] void pump_all();
  /// Returns whether anything happened.
  [[gnu::noinline]] bool run_round();
  /// Starts a round that spares the clock and the timers, if calls come close together and there is nothing to pump.
  [[nodiscard]] bool try_start_quick_round();
  [[nodiscard, gnu::noinline]] bool try_extend_trust();
  /// The next round is a full one.
  void distrust_clock() {
    unclocked_polls_ = 0;
    rounds_on_trust_ = 0;
  }
  /// As pump(), where the clock may be stale.
  void pump_with_clock();
  /// Returns whether there is news now, which ends the quick round. Otherwise a full one must follow.
  [[nodiscard]] bool poll_quickly();
  void after_round();
  [[gnu::noinline]] bool run_timers();
  void expire(Op& op);
  void tick();
  /// Listens on addresses that have come, and tells the peers if our addresses have changed.
  void advertise();
  void acknowledge_all();

  [[gnu::noinline]] void await_news(Clock::duration limit);
  [[nodiscard]] bool spin(Clock::time_point until);
  /// Returns whether anything happened.
  bool sleep(Clock::time_point until);
  [[nodiscard]] bool has_news() const {
    return parts_.runtime.operations.has_completions() || parts_.arrivals.has_news();
  }
  [[nodiscard]] Clock::time_point now() const { return parts_.runtime.clock.now(); }
  [[nodiscard]] Clock::time_point next_timer() const;

  Parts parts_;
  WaitSet wait_set_;
  int unclocked_polls_ = 0;  ///< How many more may pass before the clock is read.
  int rounds_on_trust_ = 0;  ///< How many more quick rounds may start without a look at any clock.
  bool may_skip_round_ = false;
  Clock::time_point next_scan_;
  Clock::time_point next_acknowledgement_;
  Clock::time_point next_tick_;
  Clock::time_point next_advertisement_;
  SpinPolicy spin_policy_;
  std::size_t rounds_before_check_ = 0;
};

}  // namespace bmi::core
