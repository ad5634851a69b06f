// Chooses between frames and the link's own bulk way, on a link where frames are the faster while they flow.
//
// Frames keep both ends copying at once, but move only as much as the link holds until both have polled again.
// So when the sender has had to wait too long for room, it stops copying for a while, and longer each time.
#pragma once

#include <algorithm>
#include <bmi/types.hpp>
#include <utility>

namespace bmi::core {

class CopyPolicy {
 public:
  [[nodiscard]] bool should_copy() const { return pause_left_bytes_ == 0; }
  /// `bytes` have gone the other way.
  void on_not_copied(std::size_t bytes) { pause_left_bytes_ -= std::min(pause_left_bytes_, bytes); }

  /// A turn in the pump, which began at `start`, has copied `bytes` and left the link full.
  void on_full(Clock::time_point start, std::size_t bytes) {
    room_due_ = start + allowed_wait + std::chrono::nanoseconds(bytes / slowest_bytes_per_ns);
    last_turn_bytes_ = bytes;
  }

  /// The link has room. Returns whether to go on with the copy in hand.
  [[nodiscard]] bool on_room(Clock::time_point now) {
    const bool is_late = now > std::exchange(room_due_, Clock::time_point::max());
    const std::size_t flowed = std::exchange(last_turn_bytes_, 0);
    if (is_late) {
      pause_bytes_ = std::min(2 * pause_bytes_ + min_pause_bytes, max_pause_bytes);
      pause_left_bytes_ = pause_bytes_;
    } else {
      pause_bytes_ -= std::min(pause_bytes_, flowed);
    }
    return !is_late;
  }

 private:
  static constexpr std::chrono::microseconds allowed_wait{20};
  static constexpr std::size_t slowest_bytes_per_ns = 5;
  static constexpr std::size_t min_pause_bytes = std::size_t{1} << 20U;
  static constexpr std::size_t max_pause_bytes = std::size_t{64} << 20U;

  Clock::time_point room_due_ = Clock::time_point::max();
  std::size_t last_turn_bytes_ = 0;
  std::size_t pause_bytes_ = 0;
  std::size_t pause_left_bytes_ = 0;
};

}  // namespace bmi::core
