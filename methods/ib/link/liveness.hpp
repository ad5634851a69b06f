// Decides when to probe a link's peer, and when its silence means that the link is dead. Only the peer's HCA is
// judged, so a program that does not poll stays alive.
#pragma once

#include <bmi/types.hpp>

#include "ib/queues/poll_progress.hpp"

namespace bmi::ib {

class Liveness {
 public:
  enum class Verdict { wait, probe, dead };

  explicit Liveness(Clock::duration silence_limit) : silence_limit_(silence_limit) {}

  /// The link has opened. `startup_probes` is as in Quirks.
  void start(Clock::time_point now, std::uint8_t startup_probes);
  /// A completion has shown that the peer's HCA works. This is on the path of every message, so it reads no clock.
  void on_heard() { heard_since_check_ = true; }
  /// `progress` is that of the link's completion queue.
  [[nodiscard]] Verdict check(Clock::time_point now, const PollProgress& progress);

  /// Whether one is left. If so, it is used up.
  [[nodiscard]] bool take_startup_probe();
  [[nodiscard]] Clock::duration silence_limit() const { return silence_limit_; }

 private:
  //   alive   -> probing  nothing has been heard for a fifth of the limit
  //   probing -> overdue  nor for the whole limit since then
  //   any     -> alive    something has been heard
  // An overdue link is dead once the completions that were waiting when it fell overdue have been handled.
  enum class State { alive, probing, overdue };

  void move_to(State next);

  Clock::duration silence_limit_;
  State state_ = State::alive;
  bool heard_since_check_ = true;
  std::uint8_t startup_probes_ = 0;
  Clock::time_point checked_at_;
  Clock::time_point heard_at_;
  Clock::time_point probed_at_;  ///< When probing or overdue.
  std::uint64_t horizon_ = 0;    ///< When overdue.
};

}  // namespace bmi::ib
