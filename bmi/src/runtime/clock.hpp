// A context's view of time. It is read once for many steps, so all of a round sees the same time.
#pragma once

#include "runtime/platform.hpp"

namespace bmi::core {

class RoundClock {
 public:
  RoundClock(Platform& platform, Clock::duration timeout)
      : platform_(platform),
        now_(platform.now()),
        tick_interval_(std::clamp<Clock::duration>(timeout / 8, min_tick_interval, max_tick_interval)) {}

  /// As of the last read().
  [[nodiscard]] Clock::time_point now() const { return now_; }
  /// Stands still while the caller does not poll, so that our own absence is held against no peer.
  [[nodiscard]] Clock::time_point attentive_now() const { return now_ - absence_; }
  [[nodiscard]] Clock::duration absence() const { return absence_; }
  /// How often channels and methods do their housekeeping.
  [[nodiscard]] Clock::duration tick_interval() const { return tick_interval_; }

  void read() {
    const Clock::duration gap = platform_.now() - now_;
    now_ += gap;
    if (gap > longest_attentive_gap) absence_ += gap - longest_attentive_gap;
  }

  /// Whether the coarse clock has moved since this was last asked. If not, a few milliseconds at most have passed.
  [[nodiscard]] bool has_coarse_clock_moved() {
    const Clock::time_point before = std::exchange(coarse_now_, platform_.coarse_now());
    return coarse_now_ != before;
  }

  /// Counts the rounds, from 1.
  [[nodiscard]] std::uint64_t round() const { return round_; }
  void start_round() { ++round_; }

 private:
  static constexpr std::chrono::milliseconds min_tick_interval{10};
  static constexpr std::chrono::milliseconds max_tick_interval{250};
  /// A wait wakes at every tick, so a longer gap between two readings is the caller's absence.
  static constexpr std::chrono::seconds longest_attentive_gap{1};

  Platform& platform_;
  std::uint64_t round_ = 1;
  Clock::time_point now_;
  Clock::time_point coarse_now_;
  Clock::duration absence_{};
  Clock::duration tick_interval_;
};

}  // namespace bmi::core
