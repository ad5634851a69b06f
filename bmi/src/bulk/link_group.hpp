// The links of a channel that join the same two ports. They share that rail's capacity, so that the rate of one
// depends on what the others carry. Only their sum can be measured, and they have one window.
#pragma once

#include "bulk/rate_meter.hpp"
#include "bulk/window.hpp"

namespace bmi::core {

/// When to give a piece to a rail that seems too slow to deserve one. Nothing else would show that it has recovered.
class ProbeTimer {
 public:
  /// Other rails were given work for `time`.
  void on_passed_over(Nanoseconds time) { passed_over_ += time; }
  void on_chosen() { *this = {}; }
  void on_probed() {
    passed_over_ = {};
    patience_ = std::min(4 * patience_, max_patience);
  }
  [[nodiscard]] bool is_due(Nanoseconds probe_time) const {
    return passed_over_ > patience_ * std::min<Nanoseconds>(probe_time, longest_credible_probe);
  }

 private:
  /// So probes of a rail that stays slow take at most this part of the time, even if each holds up its message.
  static constexpr double max_patience = 64;
  /// A rail that seems slower has more likely had its first pieces wait for a program that was busy.
  static constexpr std::chrono::milliseconds longest_credible_probe{500};

  Nanoseconds passed_over_{};
  double patience_ = 1;
};

struct LinkGroup {
  explicit LinkGroup(double gigabits) : meter(gigabits) {}

  /// The time in which what is in flight is replaced.
  [[nodiscard]] Nanoseconds round_trip() const { return std::max(meter.latency(), meter.time_for(window.in_flight())); }
  [[nodiscard]] std::size_t piece_bytes() const { return window.piece_bytes(links); }

  std::size_t links = 0;
  Window window;
  RateMeter meter;
  ProbeTimer probe;
  bool was_tied = false;  ///< At its last landing. See Ties.
};

}  // namespace bmi::core
