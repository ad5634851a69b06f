// One direction of a link: frames in a ring of shared memory.
//
// The other process can write anything at any time. So each end keeps its own position, reads each
// shared word once, and checks it before use.
//
// A frame starts on a cache line, after a word that holds its size. The reader polls that word
// itself, so a small frame costs one line's move. The writer keeps the word after the last frame 0.
#pragma once

#include <array>
#include <atomic>
#include <base/bytes.hpp>

namespace bmi::shm {

inline constexpr std::size_t line_bytes = 64;
inline constexpr std::size_t ring_bytes = std::size_t{256} << 10U;
inline constexpr std::size_t max_frame_bytes = std::size_t{33} << 10U;

struct Ring {
  alignas(2 * line_bytes) std::atomic<std::uint64_t> consumed;
  alignas(2 * line_bytes) std::atomic<std::uint32_t> reader_sleeps;
  alignas(2 * line_bytes) std::atomic<std::uint32_t> writer_sleeps;
  alignas(2 * line_bytes) std::array<std::byte, ring_bytes> data;

  using Word = std::uint64_t;
  static constexpr Word skip_to_start = ~Word{0};

  [[nodiscard]] std::byte* at(std::uint64_t position) { return &data[position % ring_bytes]; }
  [[nodiscard]] std::atomic_ref<Word> word_at(std::uint64_t position) {
    return std::atomic_ref(*reinterpret_cast<Word*>(at(position)));
  }
  [[nodiscard]] static std::size_t space_for(std::size_t frame_bytes) {
    return (sizeof(Word) + frame_bytes + line_bytes - 1) / line_bytes * line_bytes;
  }
  [[nodiscard]] static std::size_t space_to_end(std::uint64_t position) { return ring_bytes - position % ring_bytes; }
};

class RingWriter {
 public:
  RingWriter() = default;
  explicit RingWriter(Ring& ring) : ring_(&ring) {}

  [[nodiscard]] bool write(ConstBytes head, ConstBytes body) {
    const std::size_t size = head.size() + body.size();
    const std::size_t space = Ring::space_for(size);
    const std::uint64_t start =
        space <= Ring::space_to_end(position_) ? position_ : position_ + Ring::space_to_end(position_);
    const std::uint64_t end = start + space;
    if (!may_use(end + line_bytes)) return false;

    std::byte* const frame = ring_->at(start) + sizeof(Ring::Word);
    if (end >= cleared_) clear(end, end + line_bytes);
    base::copy_bytes(frame, head);
    base::copy_bytes(frame + head.size(), body);
    ring_->word_at(start).store(size, std::memory_order_release);
    if (start != position_) ring_->word_at(position_).store(Ring::skip_to_start, std::memory_order_release);
    position_ = end;
    // Clearing ahead, with the frame already on its way, keeps that cost off the next small one.
    if (const auto ahead = end + 4 * line_bytes; space <= 2 * line_bytes && ahead <= limit_) clear(cleared_, ahead);
    return true;
  }

  [[nodiscard]] bool has_room() { return may_use(position_ + 2 * Ring::space_for(max_frame_bytes) + line_bytes); }

 private:
  bool may_use(std::uint64_t end) {
    if (end > limit_) limit_ = std::min(ring_->consumed.load(), position_) + ring_bytes;
    return end <= limit_;
  }

  void clear(std::uint64_t from, std::uint64_t to) {
    for (cleared_ = from; cleared_ < to; cleared_ += line_bytes)
      ring_->word_at(cleared_).store(0, std::memory_order_relaxed);
  }

  Ring* ring_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t limit_ = ring_bytes;
  std::uint64_t cleared_ = line_bytes;  ///< Each line from `position_` to here starts with 0.
};

class RingReader {
 public:
  enum class Found { nothing, frames, garbage };

  RingReader() = default;
  explicit RingReader(Ring& ring) : ring_(&ring) {}

  [[nodiscard]] bool has_frame() const { return ring_->word_at(position_).load() != 0; }

  /// Calls `on_frame(ConstBytes)` for the next frame.
  template <class OnFrame>
  Found read(OnFrame on_frame) {
    const Ring::Word size = ring_->word_at(position_).load(std::memory_order_acquire);
    if (size == 0) return Found::nothing;
    if (size == Ring::skip_to_start) {
      position_ += Ring::space_to_end(position_);
    } else if (size <= max_frame_bytes && Ring::space_for(size) <= Ring::space_to_end(position_)) {
      for (std::size_t ahead = line_bytes; ahead <= std::min(Ring::space_for(size), 8 * line_bytes);
           ahead += line_bytes) {
        __builtin_prefetch(ring_->at(position_ + ahead));
      }
      on_frame(ConstBytes(ring_->at(position_) + sizeof size, size));
      position_ += Ring::space_for(size);
      // The writer has cleared the line after the next already. Fetched now, it costs nothing to
      // see that no second frame follows the next.
      __builtin_prefetch(ring_->at(position_ + line_bytes));
    } else {
      return Found::garbage;
    }
    return Found::frames;
  }

  /// Gives space back, a quarter of the ring at a time. Returns whether the writer needs waking.
  [[nodiscard]] bool release() {
    if (position_ - released_ < ring_bytes / 4) return false;
    ring_->consumed = released_ = position_;
    return ring_->writer_sleeps != 0 && ring_->writer_sleeps.exchange(0) != 0;
  }

 private:
  // A full writer must always be waiting for space that a release will give.
  static_assert(ring_bytes / 4 + 2 * (max_frame_bytes + 2 * line_bytes) < ring_bytes);

  Ring* ring_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t released_ = 0;
};

}  // namespace bmi::shm
