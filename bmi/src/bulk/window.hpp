// How much may be asked for over one rail: enough to fill it, and little enough that its queue does not hold up
// small messages, cancels and failover. How much of that is used is the scheduler's choice.
#pragma once

#include <algorithm>
#include <bit>
#include <bmi/method.hpp>

namespace bmi::core {

class Window {
 public:
  static constexpr std::size_t min_piece_bytes = std::size_t{16} << 10U;

  [[nodiscard]] bool has_room() const { return in_flight_ < size_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t in_flight() const { return in_flight_; }
  /// Small enough that each of the `links` that share the window can have pieces queued behind the one that moves.
  [[nodiscard]] std::size_t piece_bytes(std::size_t links = 1) const {
    return std::clamp(std::bit_floor(size_ / (4 * links)), min_piece_bytes, method::max_request_bytes);
  }

  void on_asked(std::size_t bytes) { in_flight_ += bytes; }
  void on_lost(std::size_t bytes) { in_flight_ -= bytes; }

  void on_answered(std::size_t bytes, Clock::duration took, std::size_t links = 1) {
    quickest_ = std::min(quickest_, took);
    const Clock::duration queueing = took - quickest_;
    if (queueing > long_queue) {
      shrink(bytes / 2, min_bytes);
    } else if (size_ > usual_max_bytes && queueing > quickest_) {
      shrink(bytes / 2, usual_max_bytes);
    } else if (queueing < short_queue && is_in_the_way(bytes, links)) {
      // Only a path whose time goes into distance, and not into a queue, gains from more than the usual.
      const std::size_t limit = queueing < quickest_ / 2 ? max_bytes : std::max(size_, usual_max_bytes);
      size_ = std::min(size_ + bytes, limit);
    }
    in_flight_ -= bytes;
  }

 private:
  void shrink(std::size_t bytes, std::size_t floor) { size_ = std::max(size_ - std::min(size_, bytes), floor); }

  /// A window that is not filled still grows while it cuts messages into pieces too small to pay their way.
  [[nodiscard]] bool is_in_the_way(std::size_t piece, std::size_t links) const {
    if (2 * in_flight_ >= size_) return true;
    const std::size_t largest = piece_bytes(links);
    return largest < worthwhile_piece_bytes && piece >= largest;
  }

  static constexpr std::size_t worthwhile_piece_bytes = std::size_t{256} << 10U;
  static constexpr std::size_t min_bytes = std::size_t{64} << 10U;
  static constexpr std::size_t usual_max_bytes = std::size_t{8} << 20U;
  static constexpr std::size_t max_bytes = std::size_t{64} << 20U;
  // These bind only below about 1 Gbit/s, where the usual maximum would be too long a queue.
  static constexpr std::chrono::milliseconds short_queue{60};
  static constexpr std::chrono::milliseconds long_queue{160};

  std::size_t size_ = 2 * min_bytes;
  std::size_t in_flight_ = 0;
  Clock::duration quickest_ = Clock::duration::max();
};

}  // namespace bmi::core
