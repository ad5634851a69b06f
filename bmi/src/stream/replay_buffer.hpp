// The bytes of a stream that the peer has not acknowledged, addressed by their offset in it.
#pragma once

#include <algorithm>
#include <base/block.hpp>
#include <bit>
#include <bmi/types.hpp>
#include <utility>

namespace bmi::core {

class ReplayBuffer {
 public:
  [[nodiscard]] std::uint64_t begin() const { return begin_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }

  /// Makes room, so that appending `more` bytes cannot fail halfway.
  void reserve(std::size_t more) {
    if (size() == 0) origin_ = end_;  // Starting over keeps a quiet stream in the same cache lines.
    if (size() + more > ring_.size()) grow(size() + more);
    run_end_ = 0;
  }

  /// Works out how much extend() may take from here: no more than is contiguous, or than brings size() to `most`.
  void plan_run(std::size_t most) {
    run_next_ = ring_.data() + position(end_);
    run_end_ = std::min(end_ + ring_.size() - position(end_), begin_ + std::min(ring_.size(), most));
  }
  [[nodiscard]] bool can_extend(std::size_t more) const { return end_ + more <= run_end_; }
  /// The next `more` bytes, for the caller to fill. Only if can_extend().
  [[nodiscard]] std::byte* extend(std::size_t more) {
    end_ += more;
    return std::exchange(run_next_, run_next_ + more);
  }

  void append(ConstBytes bytes) {
    const std::size_t at = position(end_);
    const std::size_t before_wrap = std::min(bytes.size(), ring_.size() - at);
    base::copy_bytes(ring_.data() + at, bytes.first(before_wrap));
    base::copy_bytes(ring_.data(), bytes.subspan(before_wrap));
    end_ += bytes.size();
  }

  /// The bytes from `offset`, as far as they are contiguous.
  [[nodiscard]] ConstBytes from(std::uint64_t offset) const {
    const std::size_t at = position(offset);
    return {ring_.data() + at, std::min(end_ - offset, ring_.size() - at)};
  }

  void drop_to(std::uint64_t offset) { begin_ = offset; }

  void trim() {
    if (size() > 0) return;
    ring_ = {};
    run_end_ = 0;
  }

 private:
  static constexpr std::size_t min_capacity = 4096;

  [[nodiscard]] std::size_t position(std::uint64_t offset) const { return (offset - origin_) & (ring_.size() - 1); }

  [[gnu::noinline]] void grow(std::size_t needed) {
    ReplayBuffer larger;
    larger.ring_ = base::Block(std::bit_ceil(std::max(needed, min_capacity)));
    larger.origin_ = larger.begin_ = larger.end_ = begin_;
    while (larger.end_ < end_) larger.append(from(larger.end_));
    *this = std::move(larger);
  }

  std::uint64_t origin_ = 0;  ///< An offset that lies at the ring's start.
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t run_end_ = 0;      ///< 0 while no run is planned.
  std::byte* run_next_ = nullptr;  ///< Where `end_` lies, while one is.
  base::Block ring_;               ///< Its size is a power of two.
};

}  // namespace bmi::core
