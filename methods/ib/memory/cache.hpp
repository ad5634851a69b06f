// The process's registrations: who holds each, which may be used again, and how much is pinned.
#pragma once

#include <bmi/counters.hpp>
#include <boost/intrusive/list.hpp>

#include "ib/memory/fork_safety.hpp"
#include "ib/memory/guards.hpp"
#include "ib/memory/watcher.hpp"

namespace bmi::ib {

/// What a registration allows, besides being read by the local HCA.
struct Rights {
  bool local_write = false;
  bool remote_read = false;
  bool remote_write = false;

  friend auto operator<=>(const Rights&, const Rights&) = default;
};

/// An HCA, as far as the cache knows one.
class Registrar {
 public:
  struct Keys {
    void* handle = nullptr;
    std::uint32_t local = 0;
    std::uint32_t remote = 0;
  };

  [[nodiscard]] virtual const std::string& name() const = 0;
  /// The error is an errno value.
  virtual Result<Keys, int> add(Range pages, Rights rights) = 0;
  virtual void remove(const Keys& keys) = 0;

 protected:
  ~Registrar() = default;
};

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
  struct Entry;
  struct Release {
    Cache* cache;
    void operator()(Entry* entry) const { cache->release(*entry); }
  };

 public:
  /// Keeps memory registered. It must end before its Registrar does.
  class Lease {
   public:
    Lease() = default;
    [[nodiscard]] const Registrar::Keys& keys() const { return entry_->keys; }

   private:
    friend class Cache;
    std::unique_ptr<Entry, Release> entry_;
  };

  using FaultCounter = std::uint64_t (*)();

  Cache() = default;
  /// For tests that count registrations, since no process can keep itself from having page faults.
  explicit Cache(FaultCounter count_faults) : count_faults_(count_faults) {}

  /// Registers `bytes` and, if it can be kept, more of the `buffer` that they lie in.
  Result<Lease> pin(Registrar& registrar, ConstBytes bytes, ConstBytes buffer, Rights rights, const PinPolicy& policy);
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

 private:
  /// The registrations of one HCA with the same rights, by first page. None contains another, so
  /// they are in order of last page too.
  using Shelf = std::map<std::uintptr_t, Entry*>;
  using ShelfKey = std::pair<const Registrar*, Rights>;

  struct Entry : boost::intrusive::list_base_hook<> {
    Registrar* registrar = nullptr;
    Registrar::Keys keys;
    Range pages;
    Shelf* shelf = nullptr;  ///< Null if it ends with its last lease.
    bool watched = false;    ///< Otherwise it lies in kept memory.
    std::size_t leases = 0;
    std::uint64_t faults_when_pinned = 0;  ///< The process's count of page faults.
    std::size_t requested_bytes = 0;       ///< The sum of all that pin() has wanted from it.
  };

  [[nodiscard]] Entry* find(const Registrar& registrar, Range pages, Rights rights);
  [[nodiscard]] Entry* find_fresh(const Registrar& registrar, Range pages, Rights rights, const PinPolicy& policy);
  [[nodiscard]] bool may_be_stale(const Entry& entry, Range pages) const;
  Result<Lease> pin_once(Registrar& registrar, Range pages, Rights rights, const PinPolicy& policy);
  Result<Lease> pin_and_shelve(Registrar& registrar, Range bytes, Range buffer, Rights rights, const PinPolicy& policy);
  [[nodiscard]] std::optional<Range> kept_around(Range bytes) const;
  [[nodiscard]] bool start_watching(Range pages, Range needed);
  Result<Entry*> add(Registrar& registrar, Range pages, Rights rights, std::size_t limit_bytes);
  void shelve(Entry& entry, Rights rights);
  [[nodiscard]] Lease lease(Entry& entry);
  void release(Entry& entry);

  [[nodiscard]] bool has_watcher();
  void apply_changes();
  std::size_t retire_overlapping(Range pages);
  void retire(Entry& entry);
  void evict_oldest();
  void destroy(Entry& entry);

  FaultCounter count_faults_ = count_page_faults;
  std::mutex mutex_;
  std::map<ShelfKey, Shelf> shelves_;
  boost::intrusive::list<Entry> idle_;  ///< Shelved and not leased, least recently used first.
  std::size_t idle_bytes_ = 0;
  std::map<std::uintptr_t, std::uintptr_t> kept_ends_;
  std::optional<Result<std::unique_ptr<Watcher>>> started_;
  Watcher* watcher_ = nullptr;
  RangeSet refused_;  ///< What the watcher would not take, since the last sweep.
  CacheCounters counters_;
};

}  // namespace bmi::ib
