// The pool behind Buffer. It grows by arenas, which methods register once, and keeps them.
#include <sys/mman.h>

#include <base/fail.hpp>
#include <base/pages.hpp>
#include <base/text.hpp>
#include <bmi/memory.hpp>
#include <boost/intrusive/set.hpp>

#include "memory/stable_memory.hpp"

namespace bmi {
namespace {

constexpr std::size_t cache_line_bytes = 64;
constexpr std::size_t first_arena_bytes = std::size_t{2} << 20U;
constexpr std::size_t largest_arena_bytes = std::size_t{16} << 20U;

// A spare page follows each arena, so that no free range or merged list piece spans two of them.
Result<Bytes> map_arena(std::size_t size) {
  // Huge pages are quicker to register and need fewer of an HCA's translations. The first arena does
  // without, so that a program with a few small buffers keeps only those resident.
  const std::size_t mapped_bytes = size + base::page_bytes();
  auto pages = size > first_arena_bytes ? base::Pages::map_huge(mapped_bytes) : base::Pages::map(mapped_bytes);
  TRY(pages);
  if (core::StableMemory::instance().add(pages->bytes().first(size))) return pages->release().first(size);
  return Error{Errc::invalid_argument, "memory was unmapped while its Registration lived"};
}

/// Best fit in whole granules. Free neighbours merge. A block has its record from when it is handed out, so
/// that taking it back needs no memory.
class Heap {
 public:
  explicit Heap(std::size_t granule) : granule_(granule) {}

  /// If it throws std::bad_alloc, no block has been handed out or lost.
  Result<std::byte*> allocate(std::size_t size) {
    size = (size + granule_ - 1) / granule_ * granule_;
    const std::scoped_lock lock(mutex_);
    if (best_fit(size) == free_.end()) TRY(grow(size));
    Block& block = *best_fit(size);
    if (block.size > size) {
      std::byte* const rest = block.start + size;
      free_.insert(blocks_.try_emplace(rest, rest, block.size - size).first->second);
    }
    free_.erase(free_.iterator_to(block));
    block.size = size;
    return block.start;
  }

  void release(std::byte* start) noexcept {
    const std::scoped_lock lock(mutex_);
    auto freed = blocks_.find(start);
    const auto after = std::next(freed);
    if (after != blocks_.end() && after->second.is_free() && freed->second.end() == after->first) {
      free_.erase(free_.iterator_to(after->second));
      freed->second.size += after->second.size;
      blocks_.erase(after);
    }
    const auto before = freed == blocks_.begin() ? blocks_.end() : std::prev(freed);
    if (before != blocks_.end() && before->second.is_free() && before->second.end() == start) {
      free_.erase(free_.iterator_to(before->second));
      before->second.size += freed->second.size;
      blocks_.erase(freed);
      freed = before;
    }
    free_.insert(freed->second);
  }

 private:
  struct Block : boost::intrusive::set_base_hook<> {
    Block(std::byte* first, std::size_t bytes) : start(first), size(bytes) {}

    [[nodiscard]] bool is_free() const { return is_linked(); }
    [[nodiscard]] std::byte* end() const { return start + size; }
    friend bool operator<(const Block& a, const Block& b) {
      return std::pair(a.size, a.start) < std::pair(b.size, b.start);
    }

    std::byte* start;
    std::size_t size;
  };
  using FreeBlocks = boost::intrusive::set<Block>;

  [[nodiscard]] FreeBlocks::iterator best_fit(std::size_t size) { return free_.lower_bound(Block(nullptr, size)); }

  Result<void> grow(std::size_t least) {
    // The record comes first, as nothing may fail once the methods have been told of the arena.
    auto record = blocks_.extract(blocks_.try_emplace(nullptr, nullptr, 0).first);
    const auto arena = map_arena(std::max(least, next_arena_bytes_));
    TRY(arena);
    next_arena_bytes_ = std::min(2 * next_arena_bytes_, largest_arena_bytes);
    record.key() = arena->data();
    record.mapped().start = arena->data();
    record.mapped().size = arena->size();
    free_.insert(blocks_.insert(std::move(record)).position->second);
    return {};
  }

  std::size_t granule_;
  std::mutex mutex_;
  std::size_t next_arena_bytes_ = first_arena_bytes;
  std::map<std::byte*, Block> blocks_;  ///< Free or not, by start.
  FreeBlocks free_;                     ///< Smallest first.
};

Heap& heap_for(std::size_t size) {
  static auto* const small = new Heap(cache_line_bytes);  // Both outlive callers' static objects.
  static auto* const paged = new Heap(base::page_bytes());
  return size < base::page_bytes() ? *small : *paged;
}

/// A buffer that would take over an arena gets one to itself, which goes back to the system with it.
bool has_own_arena(std::size_t size) { return size > largest_arena_bytes / 2; }

}  // namespace

Result<Buffer> Buffer::allocate(std::size_t size) try {
  Buffer buffer;
  if (size > max_message_bytes)
    return base::fail(Errc::limit, "a buffer of {} is above 1 TiB", base::format_size(size));
  if (has_own_arena(size)) {
    const auto arena = map_arena(size);
    TRY(arena);
    buffer.data_ = {arena->data(), Release{size}};
  } else if (size > 0) {
    const auto start = heap_for(size).allocate(size);
    TRY(start);
    buffer.data_ = {*start, Release{size}};
  }
  return buffer;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

void Buffer::Release::operator()(std::byte* data) const noexcept {
  if (has_own_arena(size)) {
    core::StableMemory::instance().remove(data);
    munmap(data, size + base::page_bytes());
  } else {
    heap_for(size).release(data);
  }
}

}  // namespace bmi
