// Learns from userfaultfd when memory loses its pages, without hooking the allocator.
//
// A thread that unmaps watched memory waits, perhaps inside free(), until the watcher's own thread
// has read the event. So that thread only copies events into a fixed array, under a lock that is never
// held across an allocation. The cache takes them from there when it is next used.
#pragma once

#include <atomic>
#include <base/descriptor.hpp>
#include <base/wakeup.hpp>
#include <bmi/result.hpp>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "ib/memory/ranges.hpp"

namespace bmi::ib {

/// Its calls need the caller's own lock, but for is_settled().
class Watcher {
 public:
  static Result<std::unique_ptr<Watcher>> start();
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  /// Starts to watch `pages`, which the caller is using. False unless they are private and anonymous.
  [[nodiscard]] bool watch(Range pages);
  /// Takes the changes so far. If it returns true, no other is on its way, and `page` is watched.
  [[nodiscard]] bool catch_up(std::uintptr_t page);
  /// Takes the changes so far, and promises nothing.
  void collect();

  /// The ranges that catch_up() and collect() have found changed.
  [[nodiscard]] const std::vector<Range>& changed() const { return changed_; }
  /// The caller has dealt with all of changed().
  void on_changes_applied();
  /// Whether `page` is watched, and every change so far has been applied. It takes no lock, and writes nothing.
  [[nodiscard]] bool is_settled(std::uintptr_t page) const;
  /// Whether some of `pages` may yet go unannounced. The kernel tells of madvise() before it acts,
  /// and not when it is done, so that holds from then until they are unmapped.
  [[nodiscard]] bool is_doubtful(Range pages) const { return discarded_.overlaps(pages); }
  /// Whether `pages`, which are watched, can be lost unannounced to a guard: see guards.hpp.
  [[nodiscard]] bool misses_guards_on(Range pages) const { return kernel_allows_guards_ && !hugetlb_.covers(pages); }
  [[nodiscard]] bool has_hugetlb_in(Range pages) const { return hugetlb_.overlaps(pages); }

 private:
  struct Event {
    Range range;
    enum class Kind { unmapped, discarded, moved } kind;
  };
  struct Events {
    std::vector<Event> list;  ///< Never grows past its first capacity.
    Range lost;               ///< Spans the events that did not fit...
    Range lost_discards;      ///< ...and those of them that were discards.

    [[nodiscard]] bool empty() const { return list.empty() && lost.empty(); }
  };

  enum class PageState { watched, unwatched, event_pending };

  Watcher() = default;
  Result<void> test_kernel();
  [[nodiscard]] bool subscribe(Range mappings) const;
  [[nodiscard]] PageState probe(std::uintptr_t page) const;
  void run();
  void read_events();
  void apply_taken();

  base::Descriptor faults_;
  base::Wakeup stop_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
  /// Set before an event is read, and cleared once all have been applied. Changed under `mutex_`.
  std::atomic<bool> has_news_ = false;

  alignas(unshared_bytes) std::mutex mutex_;
  Events pending_;  ///< Under `mutex_`.

  Events taken_;
  std::vector<Range> changed_;
  RangeSet watched_;
  RangeSet discarded_;
  RangeSet hugetlb_;  ///< Up to date only within `watched_`.
  bool kernel_allows_guards_ = false;
};

}  // namespace bmi::ib
