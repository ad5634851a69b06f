// The pool behind Buffer. It grows by arenas, which methods register once, and keeps them.
#include <sys/mman.h>
#include <unistd.h>

#include <base/fail.hpp>
#include <base/pages.hpp>
#include <base/text.hpp>
#include <bmi/memory.hpp>
#include <set>

#include "stable_memory.hpp"

namespace bmi {
namespace {

constexpr std::size_t cache_line_bytes = 64;
constexpr std::size_t first_arena_bytes = std::size_t{2} << 20U;
constexpr std::size_t largest_arena_bytes = std::size_t{16} << 20U;

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

// A spare page follows each arena, so that no free range or merged list piece spans two of them.
Result<Bytes> map_arena(std::size_t size) {
  auto pages = base::Pages::map(size + page_bytes());
  TRY(pages);
  if (core::StableMemory::instance().add(pages->bytes().first(size))) return pages->release().first(size);
  return Error{Errc::invalid_argument, "memory was unmapped while its Registration lived"};
}

/// Best fit in whole granules. Free neighbours merge.
class Heap {
 public:
  explicit Heap(std::size_t granule) : granule_(granule) {}

  Result<std::byte*> allocate(std::size_t size) {
    size = round_up(size);
    const std::scoped_lock lock(mutex_);
    if (by_size_.lower_bound({size, nullptr}) == by_size_.end()) {
      const auto arena = map_arena(std::max(size, next_arena_bytes_));
      TRY(arena);
      next_arena_bytes_ = std::min(2 * next_arena_bytes_, largest_arena_bytes);
      insert(arena->data(), arena->size());
    }
    const auto [found_size, start] = *by_size_.lower_bound({size, nullptr});
    erase(start);
    if (found_size > size) insert(start + size, found_size - size);
    return start;
  }

  void release(std::byte* start, std::size_t size) {
    size = round_up(size);
    const std::scoped_lock lock(mutex_);
    if (by_start_.contains(start + size)) size += erase(start + size);
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
      if (--before; before->first + before->second == start) {
        start = before->first;
        size += erase(start);
      }
    }
    insert(start, size);
  }

 private:
  [[nodiscard]] std::size_t round_up(std::size_t size) const { return (size + granule_ - 1) / granule_ * granule_; }

  void insert(std::byte* start, std::size_t size) {
    by_start_.emplace(start, size);
    by_size_.emplace(size, start);
  }

  std::size_t erase(std::byte* start) {
    const std::size_t size = by_start_.extract(start).mapped();
    by_size_.erase({size, start});
    return size;
  }

  std::size_t granule_;
  std::mutex mutex_;
  std::size_t next_arena_bytes_ = first_arena_bytes;
  std::map<std::byte*, std::size_t> by_start_;
  std::set<std::pair<std::size_t, std::byte*>> by_size_;
};

Heap& heap_for(std::size_t size) {
  static auto* const small = new Heap(cache_line_bytes);  // Both outlive callers' static objects.
  static auto* const paged = new Heap(page_bytes());
  return size < page_bytes() ? *small : *paged;
}

/// A buffer that would take over an arena gets one to itself, which goes back to the system with it.
bool has_own_arena(std::size_t size) { return size > largest_arena_bytes / 2; }

}  // namespace

Result<Buffer> Buffer::allocate(std::size_t size) {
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
}

void Buffer::Release::operator()(std::byte* data) const noexcept {
  if (has_own_arena(size)) {
    core::StableMemory::instance().remove(data);
    munmap(data, size + page_bytes());
  } else {
    heap_for(size).release(data, size);
  }
}

}  // namespace bmi
