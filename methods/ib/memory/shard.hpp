// The part of the registration cache that belongs to one context: all that its hits have to write.
//
// A registration is the process's, and is a CacheEntry. Each context that has used it has a Hold on it, which counts
// that context's leases and has a place in its order of use. A shard's lock is taken by another thread only to evict
// or invalidate, and is never held across a system call. The cache's lock comes before it.
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <mutex>
#include <optional>

#include "ib/memory/shelves.hpp"

namespace bmi::ib {

class CacheShard;
struct CacheEntry;

//   leased and shelved   -> idle      its last lease ends
//   idle                 -> leased and shelved
//   leased and shelved   -> leased    the entry is retired; one that serves a single transfer starts here
//   idle, leased         -> gone      the entry is retired or evicted; its last lease ends
struct alignas(unshared_bytes) Hold {
  explicit Hold(CacheShard& owner) : shard(owner) {}
  [[nodiscard]] const Coverage& coverage() const;

  CacheShard& shard;
  CacheEntry* entry = nullptr;
  boost::intrusive::list_member_hook<> in_entry;  ///< Under the cache's lock.
  std::atomic<bool> shelved = false;              ///< Whether a hit can find it. Changed under both locks.
  std::atomic<std::size_t> requested_bytes = 0;   ///< The sum of all that its hits have wanted.

  // Under the shard's lock.
  std::size_t leases = 0;
  Clock::time_point idle_since;
  boost::intrusive::list_member_hook<> in_shard;
};

template <boost::intrusive::list_member_hook<> Hold::* Hook>
using HoldList =
    boost::intrusive::list<Hold, boost::intrusive::member_hook<Hold, boost::intrusive::list_member_hook<>, Hook>>;

/// It lasts for as long as it has a Hold.
struct alignas(unshared_bytes) CacheEntry {
  [[nodiscard]] const Coverage& coverage() const { return registered; }

  // These are fixed by the time that pin() returns, so a hit reads them with no lock.
  Coverage registered;
  Registrar::Keys keys;
  bool watched = false;                  ///< Otherwise it lies in kept memory.
  bool may_get_guard = false;            ///< See guards.hpp.
  std::uint64_t faults_when_pinned = 0;  ///< The process's count of page faults.

  // Under the cache's lock.
  HoldList<&Hold::in_entry> holds;
  bool shelved = false;
  std::size_t requested_bytes = 0;  ///< The sum of all that pin() has wanted from it, but for what its holds count.
  std::uint64_t last_census = 0;
};

inline const Coverage& Hold::coverage() const { return entry->registered; }

/// How many registrations have a lease, and their size.
struct LeasedTotal {
  std::size_t entries = 0;
  std::size_t bytes = 0;
};

/// It owns no Hold: one that leaves it is the caller's to destroy.
class alignas(unshared_bytes) CacheShard {
 public:
  using Holds = HoldList<&Hold::in_shard>;

  // ---- With no other lock ----

  /// Null if none of its holds serves.
  [[nodiscard]] Hold* lease(const Coverage& wanted);
  /// Does nothing, and returns false, for the last lease of a hold that is not shelved.
  [[nodiscard]] bool try_release(Hold& hold);
  void count_hit(Hold& hold, Range pages);
  [[nodiscard]] std::uint64_t hits() const { return hits_.load(std::memory_order_relaxed); }

  std::atomic<bool> has_client = false;

  // ---- Under the cache's lock ----

  // A hold starts with one lease.
  void add(Hold& hold);
  /// If this runs out of memory, nothing changes.
  void add_shelved(Hold& hold);
  /// The same, for one that add() has taken.
  void shelve(Hold& hold);
  /// `hold` is shelved.
  void lease(Hold& hold);
  /// Returns whether it was idle, and so has left the shard.
  [[nodiscard]] bool unshelve(Hold& hold);
  /// For a hold that try_release() has refused.
  void remove(Hold& hold);

  [[nodiscard]] LeasedTotal leased_total();
  [[nodiscard]] std::optional<Clock::time_point> oldest_idle_since();
  /// Null if none is idle.
  [[nodiscard]] Hold* take_oldest_idle();

  template <class Predicate>
  [[nodiscard]] Holds take_idle_if(Predicate is_unwanted) {
    const std::scoped_lock lock(mutex_);
    Holds taken;
    for (auto next = idle_.begin(); next != idle_.end();) {
      Hold& hold = *next++;
      if (is_unwanted(*hold.entry)) taken.push_back(take_idle(hold));
    }
    return taken;
  }

  template <class Visit>
  void each_leased_entry(Visit visit) {
    const std::scoped_lock lock(mutex_);
    for (const Hold& hold : leased_) visit(*hold.entry);
  }

 private:
  void add_lease(Hold& hold);
  void add_to_leased(Hold& hold);
  void remove_from_leased(Hold& hold);
  Hold& take_idle(Hold& hold);

  std::mutex mutex_;
  Shelves<Hold> shelves_;
  Holds leased_;
  std::size_t leased_bytes_ = 0;
  Holds idle_;  ///< Least recently used first.
  std::atomic<std::uint64_t> hits_ = 0;
};

}  // namespace bmi::ib
