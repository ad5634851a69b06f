// Keeps a rail from starving while a program, and not the network, is the bottleneck.
//
// All rails then land their pieces together, after a silence, and each seems as fast as its share. So a share that
// chance has made small would stay small. But a rail that ties with a faster one has held nothing up.
#pragma once

#include <span>

#include "bulk/link_group.hpp"

namespace bmi::core {

class Ties {
 public:
  struct Landing {
    LinkGroup* group = nullptr;
    Clock::time_point asked_at;       ///< Of its oldest piece.
    double earlier_bytes_per_ns = 0;  ///< Its meter's, before this round.
  };

  /// Comes after the meters have seen `landings`, which are all of one round.
  void on_landed(std::span<const Landing> landings, Clock::time_point now) {
    const Clock::time_point silent_since = std::exchange(last_landing_, now);
    for (const Landing& landing : landings) {
      LinkGroup& group = *landing.group;
      const bool has_waited = now - std::max(silent_since, landing.asked_at) > RateMeter::scheduling_noise;
      const double rival = has_waited ? fastest_tied_with(landing, landings) : 0;
      // One tie may be a stall, which shows nothing either way.
      const bool is_repeat = std::exchange(group.was_tied, rival > 0);
      const double trusted = std::min(landing.earlier_bytes_per_ns * (is_repeat ? gain : 1), rival * most_of_rival);
      if (trusted <= group.meter.bytes_per_ns()) continue;
      group.meter.raise_to(trusted);
      group.probe.on_chosen();
    }
  }

 private:
  /// A rail that is truly slower then overshoots by about one silence, and its meter corrects that.
  static constexpr double gain = 2;
  /// Enough for its pieces to show what it can do, once the network is the limit.
  static constexpr double most_of_rival = 0.25;

  /// 0 unless another rail has taken at least as long.
  [[nodiscard]] static double fastest_tied_with(const Landing& landing, std::span<const Landing> landings) {
    double fastest = 0;
    for (const Landing& other : landings) {
      if (&other == &landing || other.asked_at > landing.asked_at) continue;
      fastest = std::max(fastest, other.group->meter.bytes_per_ns());
    }
    return fastest;
  }

  Clock::time_point last_landing_;
};

}  // namespace bmi::core
