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
/// Bulk data leaves this much free, so that small messages and cancels pass while the reader is away.
inline constexpr std::size_t kept_bytes = std::size_t{40} << 10U;

struct Ring {
  alignas(2 * line_bytes) std::atomic<std::uint64_t> consumed;
  alignas(2 * line_bytes) std::atomic<std::uint32_t> reader_sleeps;
  alignas(2 * line_bytes) std::atomic<std::uint32_t> writer_sleeps;
  alignas(2 * line_bytes) std::array<std::byte, ring_bytes> data;

  using Word = std::uint64_t;
  static constexpr std::size_t one_line_bytes = line_bytes - sizeof(Word);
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

  /// Where a frame of `size` bytes can be built, or null if the ring is full.
  [[nodiscard]] std::byte* reserve(std::size_t size) {
    if (position_ + Ring::space_for(size) > stop_) [[unlikely]] {
      return make_room(size);
    }
    return ring_->at(position_) + sizeof(Ring::Word);
  }

  /// Shows the reader the frame that reserve() made room for.
  void publish(std::size_t size) {
    Ring& ring = *ring_;
    const std::uint64_t start = position_;
    if (size <= Ring::one_line_bytes) [[likely]] {
      position_ = start + line_bytes;
      // The next lines are clear already, so the frame need not wait for one more to be.
      ring.word_at(start).store(size, std::memory_order_release);
      ring.word_at(start + cleared_bytes).store(0, std::memory_order_relaxed);
      __builtin_prefetch(ring.at(start + cleared_bytes + 2 * line_bytes), 1);
    } else {
      position_ = start + Ring::space_for(size);
      clear_from(position_);
      ring.word_at(start).store(size, std::memory_order_release);
      for (std::size_t ahead = 0; ahead < 8 * line_bytes; ahead += line_bytes) {
        __builtin_prefetch(ring.at(position_ + cleared_bytes + ahead), 1);
      }
    }
  }

  /// Whether a frame of `size` bytes would leave `kept_bytes` free, even after a wrap.
  [[nodiscard]] bool has_room_for_bulk(std::size_t size) const {
    const std::size_t space = Ring::space_for(size);
    const std::size_t to_end = Ring::space_to_end(position_);
    const std::uint64_t end = position_ + (space <= to_end ? 0 : to_end) + space + kept_bytes;
    return end <= stop_ || end <= limit();
  }

  /// Whether any frame would be taken.
  [[nodiscard]] bool has_room() const { return has_room_for_bulk(max_frame_bytes); }

  /// This much from the writer's position on is free, and each of its lines starts with 0.
  static constexpr std::size_t cleared_bytes = 3 * line_bytes;

 private:
  /// How far frames may reach without touching one that is unread.
  [[nodiscard]] std::uint64_t limit() const {
    return std::min(ring_->consumed.load(), position_) + ring_bytes - cleared_bytes;
  }

  /// Looks how far the reader has come, and wraps round if the frame would not fit before the ring's end.
  [[gnu::noinline]] std::byte* make_room(std::size_t size) {
    const std::size_t space = Ring::space_for(size);
    const std::size_t to_end = Ring::space_to_end(position_);
    const std::uint64_t start = space <= to_end ? position_ : position_ + to_end;
    const std::uint64_t reach = limit();
    if (start + space > reach) return nullptr;
    if (start != position_) {
      clear_from(start);
      ring_->word_at(position_).store(Ring::skip_to_start, std::memory_order_release);
      position_ = start;
    }
    stop_ = std::min(reach, start + Ring::space_to_end(start));
    return ring_->at(start) + sizeof(Ring::Word);
  }

  void clear_from(std::uint64_t position) {
    for (std::size_t ahead = 0; ahead < cleared_bytes; ahead += line_bytes) {
      ring_->word_at(position + ahead).store(0, std::memory_order_relaxed);
    }
  }

  Ring* ring_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t stop_ = 0;  ///< A frame that ends by here needs no call of make_room().
};

class RingReader {
 public:
  enum class Found { nothing, frame, garbage };

  RingReader() = default;
  explicit RingReader(Ring& ring) : next_(ring.at(0)), release_at_(next_ + ring_bytes / 4), ring_(&ring) {}

  /// The word that is 0 until there is something to read.
  [[nodiscard]] Ring::Word* next_word() const { return reinterpret_cast<Ring::Word*>(next_); }
  [[nodiscard]] bool has_frame() const { return std::atomic_ref(*next_word()).load() != 0; }

  /// Calls `on_frame(ConstBytes)` for the next frame, and then `wake_writer()` if the writer sleeps and now has room.
  template <class OnFrame, class WakeWriter>
  Found read(OnFrame on_frame, WakeWriter wake_writer) {
    std::byte* const line = next_;
    const Ring::Word size = std::atomic_ref(*next_word()).load(std::memory_order_acquire);
    if (size == 0) return Found::nothing;
    if (size <= Ring::one_line_bytes) [[likely]] {
      next_ = line + line_bytes;
    } else if (!pass_long(size)) {
      return Found::garbage;
    }
    // The writer has cleared the line after the next already. Fetched now, it costs nothing to
    // see that no second frame follows the next.
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(next_) + line_bytes));
    if (size != Ring::skip_to_start) on_frame(ConstBytes(line + sizeof size, size));
    if (next_ >= release_at_ && release()) wake_writer();
    return Found::frame;
  }

 private:
  // A full writer must always be waiting for space that a release will give.
  static_assert(ring_bytes / 4 + 2 * (max_frame_bytes + 2 * line_bytes) + RingWriter::cleared_bytes + kept_bytes <
                ring_bytes);

  [[nodiscard]] std::size_t offset() const { return static_cast<std::size_t>(next_ - ring_->data.data()); }

  /// Moves on past a frame of more than one line, or to the ring's end. False if `size` is impossible.
  [[gnu::noinline]] bool pass_long(Ring::Word size) {
    const std::size_t to_end = ring_bytes - offset();
    if (size == Ring::skip_to_start && to_end < ring_bytes) {  // From the start it would lead to itself.
      next_ += to_end;
      return true;
    }
    if (size > max_frame_bytes || Ring::space_for(size) > to_end) return false;
    const std::size_t space = Ring::space_for(size);
    for (std::size_t ahead = line_bytes; ahead <= std::min(space, 8 * line_bytes); ahead += line_bytes) {
      __builtin_prefetch(ring_->at(offset() + ahead));
    }
    next_ += space;
    return true;
  }

  /// Gives space back, after each quarter of the ring and at its end. Returns whether the writer needs waking.
  [[gnu::noinline]] bool release() {
    if (offset() == ring_bytes) {
      lap_start_ += ring_bytes;
      next_ = ring_->at(0);
    }
    ring_->consumed = lap_start_ + offset();
    release_at_ = next_ + std::min(ring_bytes / 4, ring_bytes - offset());
    return ring_->writer_sleeps != 0 && ring_->writer_sleeps.exchange(0) != 0;
  }

  std::byte* next_ = nullptr;
  const std::byte* release_at_ = nullptr;
  Ring* ring_ = nullptr;
  std::uint64_t lap_start_ = 0;  ///< The position of the ring's first byte.
};

}  // namespace bmi::shm
