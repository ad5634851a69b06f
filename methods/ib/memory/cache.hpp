// The process's registrations: who holds each, which may be used again, and how much is pinned.
//
// A context's first use of a registration takes the cache's lock. Its later hits, and the ends of their leases, write
// only its own shard: see shard.hpp.
#pragma once

#include <bmi/counters.hpp>
#include <list>

#include "ib/memory/fork_safety.hpp"
#include "ib/memory/guards.hpp"
#include "ib/memory/shard.hpp"
#include "ib/memory/watcher.hpp"

namespace bmi::ib {

/// What one context's settings allow.
struct PinPolicy {
  std::size_t limit_bytes = 0;  ///< For the whole process.
  bool watch = true;            ///< Whether ordinary memory may stay registered.
  ForkSafety fork_safety = ForkSafety::by_kernel;
};

/// The most that the kernel lets this process pin, or nothing if it sets no limit.
[[nodiscard]] std::optional<std::size_t> locked_memory_limit();
[[nodiscard]] std::string describe_locked_memory_limit();

/// Safe from any thread.
class Cache {
  struct Release {
    Cache* cache;
    void operator()(Hold* hold) const { cache->release(*hold); }
  };

 public:
  /// Keeps memory registered. It must end before its Registrar does.
  class Lease {
   public:
    Lease() = default;
    [[nodiscard]] const Registrar::Keys& keys() const { return hold_->entry->keys; }

   private:
    friend class Cache;
    Lease(Cache& cache, Hold& hold) : hold_(&hold, Release{&cache}) {}

    std::unique_ptr<Hold, Release> hold_;
  };

  /// One context's way into the cache, for one thread at a time. Its leases may outlive it, and end on any thread.
  class Client {
   public:
    explicit Client(Cache& cache) : cache_(cache), shard_(cache.lend_shard()) {}
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    /// What it has used stays registered, and its shard goes to a later client.
    ~Client() { shard_.has_client = false; }

    /// Registers `bytes` and, if it can be kept, more of the `buffer` that they lie in.
    Result<Lease> pin(Registrar& registrar, ConstBytes bytes, ConstBytes buffer, Rights rights,
                      const PinPolicy& policy) {
      return cache_.pin(
          {shard_, {&registrar, rights, Range::of(bytes).pages()}, Range::of(bytes), Range::of(buffer), policy});
    }

   private:
    Cache& cache_;
    CacheShard& shard_;
  };

  using FaultCounter = std::uint64_t (*)();

  Cache() = default;
  /// For tests that count registrations, since no process can keep itself from having page faults.
  explicit Cache(FaultCounter count_faults) : count_faults_(count_faults) {}

  /// Registers the method's own buffers. They may use the part of the limit that pin() leaves free.
  Result<Lease> reserve(Registrar& registrar, ConstBytes memory, Rights rights, const PinPolicy& policy);

  /// `memory` keeps its pages until forget(), so it needs no watching.
  void keep(ConstBytes memory);
  void forget(ConstBytes memory);
  /// Ends every registration with `registrar`, of which none is leased.
  void drop(const Registrar& registrar);
  /// Makes room for an HCA's queues, which count against the same limit. False if nothing was idle.
  bool evict_idle();
  /// A fork copies each pinned page for the child, and fails if that is a hugetlb page and the pool has no spare one.
  /// So this lets go of those that are idle.
  void prepare_for_fork();
  /// Lets go of the pages of memory that has been unmapped.
  void sweep();

  /// Why ordinary memory cannot stay registered in this process, if so.
  [[nodiscard]] std::optional<Error> why_not_watching();
  [[nodiscard]] CacheCounters counters();
  /// For tests: how often a miss has had to walk all that is leased.
  [[nodiscard]] std::uint64_t censuses();

 private:
  struct Request {
    CacheShard& shard;
    Coverage needed;  ///< The pages of `bytes`.
    Range bytes;
    Range buffer;
    const PinPolicy& policy;
  };

  // These take the lock if they need it.
  [[nodiscard]] CacheShard& lend_shard();
  Result<Lease> pin(const Request& request);
  [[nodiscard]] std::optional<Lease> try_own_shard(const Request& request);
  [[nodiscard]] bool may_have_had_guard(const CacheEntry& entry, Range pages) const;
  void release(Hold& hold);

  // The rest need the lock. A Hold that one returns has a lease for the caller.
  Result<Hold*> find_or_register(const Request& request);
  [[nodiscard]] CacheEntry* find_fresh(const Request& request);
  [[nodiscard]] static Hold& share(CacheEntry& entry, CacheShard& shard);
  Result<Hold*> pin_once(const Request& request);
  Result<Hold*> pin_and_shelve(const Request& request);
  [[nodiscard]] std::optional<Range> kept_around(Range bytes) const;
  [[nodiscard]] bool start_watching(Range pages, Range needed);
  Result<Hold*> add(CacheShard& shard, const Coverage& coverage, std::size_t limit_bytes);
  [[nodiscard]] bool make_room(std::size_t bytes, std::size_t limit_bytes);
  [[nodiscard]] LeasedTotal sum_leased();
  [[nodiscard]] LeasedTotal count_leased();
  void shelve(Hold& hold);

  [[nodiscard]] bool has_watcher();
  void apply_changes();
  std::size_t retire_overlapping(Range pages);
  void retire(CacheEntry& entry);
  [[nodiscard]] bool evict_oldest_hold();
  template <class Predicate>
  bool evict_idle_if(Predicate is_unwanted);
  void evict(Hold& hold);
  bool destroy(Hold& hold);

  // A hit reads these two, so they have a line apart from the lock's.
  FaultCounter count_faults_ = count_page_faults;
  Watcher* watcher_ = nullptr;  ///< Set once, before any entry is watched.

  alignas(unshared_bytes) std::mutex mutex_;
  Shelves<CacheEntry> shelves_;
  std::list<CacheShard> shards_;  ///< As many as there have been clients at once.
  CacheShard reserved_;           ///< For reserve(), whose holds are never idle.
  std::uint64_t censuses_ = 0;
  std::map<std::uintptr_t, std::uintptr_t> kept_ends_;
  std::optional<Result<std::unique_ptr<Watcher>>> started_;
  RangeSet refused_;        ///< What the watcher would not take, since the last sweep.
  CacheCounters counters_;  ///< But for the hits, which the shards count.
};

}  // namespace bmi::ib
