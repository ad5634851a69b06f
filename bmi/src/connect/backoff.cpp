#include "connect/backoff.hpp"

#include <base/mix.hpp>

namespace bmi::core {
namespace {

using namespace std::chrono_literals;

/// A link that breaks sooner adds to the failures before it, so a flapping rail is tried less often.
constexpr auto steady_after = 10s;

/// Pauses that start at `first`, and double with each failure up to `longest`.
struct Pauses {
  Clock::duration first;
  Clock::duration longest;

  [[nodiscard]] Clock::duration after(unsigned failures) const {
    constexpr unsigned most_doublings = 16;
    if (failures == 0) return {};
    return std::min(first * (1U << std::min(failures - 1, most_doublings)), longest);
  }
};

// A peer with no link at all is worth more frequent attempts.
constexpr Pauses ordinary_while_down{10ms, 250ms};
constexpr Pauses ordinary_while_up{10ms, 2s};
constexpr Pauses speculative_while_up{1s, 40s};
constexpr Pauses costly_at_most{250ms, 4s};
/// However costly they are, a peer that is down gets about this many attempts before it is given up.
constexpr int attempts_per_timeout = 4;

/// From 3/4 to 5/4 of `pause`. It needs no random source, so a simulation replays exactly: no two hosts fail at the
/// same nanosecond of their own clocks.
Clock::duration with_jitter(Clock::duration pause, std::uint64_t seed) {
  constexpr int steps = 1024;
  const auto step = static_cast<int>(base::mix(seed) % steps);
  return pause * 3 / 4 + pause / 2 * step / steps;
}

}  // namespace

void Backoff::on_miss(Clock::time_point now, bool is_peer_up) {
  failed_at_ = now;
  ++failures_;
  ++misses_;
  if (is_peer_up) ++misses_while_up_;
}

void Backoff::on_joined() {
  misses_ = 0;
  misses_while_up_ = 0;
}

void Backoff::on_link_lost(Clock::time_point now, Clock::time_point created_at) {
  // The links of a rail tend to break together, which is one failure.
  const bool is_counted = has_failures() && created_at < failed_at_;
  if (now - created_at > steady_after) {
    failures_ = 1;
  } else if (!is_counted) {
    ++failures_;
  }
  failed_at_ = now;
}

Clock::time_point Backoff::retry_at(const Situation& situation) const {
  if (!has_failures()) return {};
  Clock::duration pause = (situation.is_peer_up ? ordinary_while_up : ordinary_while_down).after(failures_);
  if (situation.dialling == method::Dialling::speculative && situation.is_peer_up) {
    pause = std::max(pause, speculative_while_up.after(misses_while_up_));
  } else if (situation.dialling == method::Dialling::costly) {
    Clock::duration costly = costly_at_most.after(misses_);
    if (!situation.is_peer_up) costly = std::min(costly, situation.timeout / attempts_per_timeout);
    pause = std::max(pause, costly);
  }
  return failed_at_ + with_jitter(pause, salt_ + static_cast<std::uint64_t>(failed_at_.time_since_epoch().count()));
}

}  // namespace bmi::core
