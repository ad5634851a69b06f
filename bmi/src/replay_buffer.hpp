// The bytes of a stream that the peer has not acknowledged, addressed by their offset in it.
#pragma once

#include <algorithm>
#include <bit>
#include <bmi/types.hpp>
#include <cstring>
#include <memory>

namespace bmi::core {

class ReplayBuffer {
 public:
  [[nodiscard]] std::uint64_t begin() const { return begin_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }

  /// Makes room, so that appending `more` bytes cannot fail halfway.
  void reserve(std::size_t more) {
    if (size() + more > capacity_) grow(size() + more);
  }

  void append(ConstBytes bytes) {
    const std::size_t at = position(end_);
    end_ += bytes.size();
    if (bytes.size() <= capacity_ - at) [[likely]] {
      std::memcpy(&ring_[at], bytes.data(), bytes.size());
    } else {
      std::memcpy(&ring_[at], bytes.data(), capacity_ - at);
      std::memcpy(&ring_[0], bytes.data() + (capacity_ - at), bytes.size() - (capacity_ - at));
    }
  }

  /// The bytes from `offset`, as far as they are contiguous.
  [[nodiscard]] ConstBytes from(std::uint64_t offset) const {
    const std::size_t at = position(offset);
    return {ring_.get() + at, std::min(end_ - offset, capacity_ - at)};
  }

  void drop_to(std::uint64_t offset) {
    begin_ = offset;
    if (begin_ == end_) origin_ = end_;  // Starting over keeps a ping-pong in the same cache lines.
  }

  void trim() {
    if (size() > 0) return;
    ring_.reset();
    capacity_ = 0;
  }

 private:
  static constexpr std::size_t min_capacity = 1024;

  [[nodiscard]] std::size_t position(std::uint64_t offset) const { return (offset - origin_) & (capacity_ - 1); }

  [[gnu::noinline]] void grow(std::size_t needed) {
    ReplayBuffer larger;
    larger.capacity_ = std::bit_ceil(std::max(needed, min_capacity));
    larger.ring_ = std::make_unique_for_overwrite<std::byte[]>(larger.capacity_);
    larger.origin_ = larger.begin_ = larger.end_ = begin_;
    while (larger.end_ < end_) larger.append(from(larger.end_));
    *this = std::move(larger);
  }

  std::unique_ptr<std::byte[]> ring_;
  std::size_t capacity_ = 0;  ///< A power of two.
  std::uint64_t origin_ = 0;  ///< An offset that lies at the ring's start.
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
};

}  // namespace bmi::core
