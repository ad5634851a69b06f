// How much a link may have asked for: enough to fill it, and little enough that its queue stays
// short. A slow rail thus takes small pieces, and cannot hold up the end of a transfer.
#pragma once

#include <algorithm>
#include <bit>
#include <bmi/method.hpp>

namespace bmi::core {

class Window {
 public:
  [[nodiscard]] bool has_room() const { return in_flight_ < size_; }
  [[nodiscard]] std::size_t in_flight() const { return in_flight_; }
  [[nodiscard]] double fill() const { return static_cast<double>(in_flight_) / static_cast<double>(size_); }
  [[nodiscard]] std::size_t piece_bytes() const {
    return std::min(std::bit_floor(size_ / 4), method::max_request_bytes);
  }

  void on_asked(std::size_t bytes) { in_flight_ += bytes; }

  void on_answered(std::size_t bytes, Clock::duration took) {
    quickest_ = std::min(quickest_, took);
    const Clock::duration queueing = took - quickest_;
    if (queueing > long_queue) {
      size_ = std::max(size_ - std::min(size_, bytes / 2), min_bytes);
    } else if (queueing < short_queue && is_in_the_way(bytes)) {
      size_ = std::min(size_ + bytes, max_bytes);
    }
    in_flight_ -= bytes;
  }

 private:
  /// A window that is not filled still grows while it cuts messages into pieces too small to pay their way.
  [[nodiscard]] bool is_in_the_way(std::size_t piece) const {
    return 2 * in_flight_ >= size_ || (piece_bytes() < worthwhile_piece_bytes && piece >= piece_bytes());
  }

  static constexpr std::size_t worthwhile_piece_bytes = std::size_t{256} << 10U;
  static constexpr std::size_t min_bytes = std::size_t{64} << 10U;
  static constexpr std::size_t max_bytes = std::size_t{8} << 20U;
  static constexpr std::chrono::milliseconds short_queue{60};
  static constexpr std::chrono::milliseconds long_queue{160};

  std::size_t size_ = 2 * min_bytes;
  std::size_t in_flight_ = 0;
  Clock::duration quickest_ = Clock::duration::max();
};

}  // namespace bmi::core
