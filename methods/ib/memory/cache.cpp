#include "ib/memory/cache.hpp"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <base/fail.hpp>
#include <base/text.hpp>
#include <bit>
#include <cstring>

namespace bmi::ib {
namespace {

/// Registering stops its thread for about 10 ms at this size, and faults in pages that may go unused.
constexpr std::size_t max_stretch_bytes = std::size_t{64} << 20U;
/// An HCA's own table of translations is finite.
constexpr std::size_t max_idle_entries = 16384;

/// The rest is for the buffers and queues of rails that come up while transfers hold their share.
std::size_t share_for_transfers(const PinPolicy& policy) { return policy.limit_bytes / 4 * 3; }

/// The pages to register for `bytes`: all of `buffer`, or the stretch of it that they lie in.
Range stretch_around(Range bytes, Range buffer, const PinPolicy& policy) {
  const std::size_t stretch = std::clamp(std::bit_floor(policy.limit_bytes / 8), page_bytes(), max_stretch_bytes);
  const std::uintptr_t begin = bytes.begin - (bytes.begin - buffer.begin) % stretch;
  return bytes.hull({begin, std::min(begin + stretch, buffer.end)}).pages();
}

/// A key that goes to a peer allows no more than was asked for.
bool serves(Rights held, Rights wanted) {
  if (wanted.remote_read || wanted.remote_write) return held == wanted;
  return held.local_write || !wanted.local_write;
}

Error cannot_register(const Registrar& registrar, Range pages, std::size_t pinned_bytes, std::string_view why) {
  return base::fail(Errc::no_resources,
                    "cannot register {} with {}: {}; the locked-memory limit (ulimit -l) is {}, and {} is pinned",
                    base::format_size(pages.size()), registrar.name(), why, describe_locked_memory_limit(),
                    base::format_size(pinned_bytes));
}

bool is_in_first_user_namespace() {
  constexpr ino_t first_namespace_inode = 0xEFFFFFFD;  // Fixed by the kernel, as PROC_USER_INIT_INO.
  struct stat status{};
  if (stat("/proc/self/ns/user", &status) == 0) return status.st_ino == first_namespace_inode;
  return stat("/proc/self/ns", &status) == 0;  // The kernel has no user namespaces.
}

/// The kernel wants CAP_IPC_LOCK in the first user namespace, whereas capget() speaks of the process's own.
bool is_exempt_from_locked_memory_limit() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (syscall(SYS_capget, &header, sets.data()) != 0) return false;
  return (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0 && is_in_first_user_namespace();
}

}  // namespace

std::optional<std::size_t> locked_memory_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  if (is_exempt_from_locked_memory_limit()) return std::nullopt;
  return limit.rlim_cur;
}

std::string describe_locked_memory_limit() {
  const auto limit = locked_memory_limit();
  return limit ? base::format_size(*limit) : "unlimited";
}

// ---- Pinning ----

Result<Cache::Lease> Cache::pin(Registrar& registrar, ConstBytes bytes, ConstBytes buffer, Rights rights,
                                const PinPolicy& policy) {
  const Range needed = Range::of(bytes).pages();
  const std::scoped_lock lock(mutex_);
  if (policy.fork_safety == ForkSafety::none) {
    ++counters_.failures;
    return base::fail(Errc::system, "cannot register memory with {}: {}", registrar.name(),
                      describe(policy.fork_safety));
  }
  Entry* const found = find_fresh(registrar, needed, rights, policy);
  if (found != nullptr && !may_be_stale(*found, needed)) {
    ++counters_.hits;
    found->requested_bytes += needed.size();
    return lease(*found);
  }
  ++counters_.misses;
  if (found != nullptr) {
    // A program that never stops faulting must not register a whole stretch for each piece of it. So an
    // entry is replaced only when it has been asked for as much as replacing it would register.
    if (found->requested_bytes < found->pages.size()) {
      found->requested_bytes += needed.size();
      return pin_once(registrar, needed, rights, policy);
    }
    ++counters_.invalidations;
    retire(*found);
  }
  return pin_and_shelve(registrar, Range::of(bytes), Range::of(buffer), rights, policy);
}

Result<Cache::Lease> Cache::pin_once(Registrar& registrar, Range pages, Rights rights, const PinPolicy& policy) {
  const auto entry = add(registrar, pages, rights, share_for_transfers(policy));
  TRY(entry);
  return lease(**entry);
}

// Falls back on pin_once() for memory that may not stay registered.
Result<Cache::Lease> Cache::pin_and_shelve(Registrar& registrar, Range bytes, Range buffer, Rights rights,
                                           const PinPolicy& policy) {
  const Range needed = bytes.pages();
  const auto kept = kept_around(bytes);
  Range stretch = stretch_around(bytes, kept.value_or(buffer), policy);
  bool lasts = false;
  if (policy.fork_safety == ForkSafety::by_kernel) {
    lasts = kept || (policy.watch && start_watching(stretch, needed));
  } else if (kept) {
    // A child lacks whatever is registered, so a page that also holds other data must not stay so.
    stretch = stretch.overlap(kept->whole_pages());
    lasts = stretch.contains(needed);
  }
  if (!lasts) return pin_once(registrar, needed, rights, policy);

  auto added = add(registrar, stretch, rights, share_for_transfers(policy));
  if (!added && stretch != needed) added = add(registrar, needed, rights, share_for_transfers(policy));
  TRY(added);
  Entry& entry = **added;
  entry.watched = !kept;
  entry.requested_bytes = needed.size();
  try {
    shelve(entry, rights);
  } catch (const std::bad_alloc&) {
    ++counters_.failures;  // It then serves this one transfer.
  }
  // Last, as registering causes faults of its own. No guard can come meanwhile, since `buffer` is in use.
  if (entry.watched) entry.faults_when_pinned = count_faults_();
  return lease(entry);
}

Result<Cache::Lease> Cache::reserve(Registrar& registrar, ConstBytes memory, Rights rights, const PinPolicy& policy) {
  const Range pages = Range::of(memory).pages();
  // These pages hold nothing else and a child has no use for them, so the advice is never taken back.
  if (policy.fork_safety == ForkSafety::none &&
      madvise(reinterpret_cast<void*>(pages.begin), pages.size(), MADV_DONTFORK) != 0) {
    return base::fail_errno(errno, "cannot keep the buffers of {} from a forked child", registrar.name());
  }
  const std::scoped_lock lock(mutex_);
  const auto entry = add(registrar, pages, rights, policy.limit_bytes);
  TRY(entry);
  return lease(**entry);
}

Cache::Entry* Cache::find(const Registrar& registrar, Range pages, Rights rights) {
  for (auto shelf = shelves_.lower_bound({&registrar, {}}); shelf != shelves_.end(); ++shelf) {
    const auto& [key, entries] = *shelf;
    if (key.first != &registrar) break;
    const auto after = entries.upper_bound(pages.begin);
    if (!serves(key.second, rights) || after == entries.begin()) continue;
    if (Entry* const entry = std::prev(after)->second; entry->pages.contains(pages)) return entry;
  }
  return nullptr;
}

Cache::Entry* Cache::find_fresh(const Registrar& registrar, Range pages, Rights rights, const PinPolicy& policy) {
  Entry* const found = find(registrar, pages, rights);
  if (found == nullptr || !found->watched) return found;
  const bool caught_up = policy.watch && watcher_->catch_up(pages.begin);
  apply_changes();
  return caught_up ? find(registrar, pages, rights) : nullptr;
}

bool Cache::may_be_stale(const Entry& entry, Range pages) const {
  if (!entry.watched || !watcher_->misses_guards_on(pages)) return false;
  // In this order, so that a page which comes back between the two is not missed by both.
  return !are_present(pages) || count_faults_() != entry.faults_when_pinned;
}

std::optional<Range> Cache::kept_around(Range bytes) const {
  const auto after = kept_ends_.upper_bound(bytes.begin);
  if (after == kept_ends_.begin() || std::prev(after)->second < bytes.end) return std::nullopt;
  return Range{std::prev(after)->first, std::prev(after)->second};
}

// Watching comes before pinning, so that no change falls between the two.
bool Cache::start_watching(Range pages, Range needed) {
  if (!has_watcher()) return false;
  // Asking reads all the process's mappings, so a refusal stands for the later pieces of its stretch.
  if (needed.begin > pages.begin && refused_.covers(pages)) return false;
  watcher_->collect();
  // The first call may still go by an earlier mapping at that address, whose end is yet to be announced.
  const bool watching = watcher_->watch(pages) && watcher_->catch_up(pages.begin) && watcher_->watch(pages);
  apply_changes();
  if (!watching) refused_.add(pages);
  return watching && !watcher_->is_doubtful(pages);
}

Result<Cache::Entry*> Cache::add(Registrar& registrar, Range pages, Rights rights, std::size_t limit_bytes) {
  if (counters_.pinned_bytes - idle_bytes_ + pages.size() > limit_bytes) {
    ++counters_.failures;
    return cannot_register(registrar, pages, counters_.pinned_bytes,
                           fmt::format("that would pass {}, which is what the limit or `pin_limit` leaves for it",
                                       base::format_size(limit_bytes)));
  }
  while (counters_.pinned_bytes + pages.size() > limit_bytes || idle_.size() > max_idle_entries) evict_oldest();
  auto entry = std::make_unique<Entry>();
  auto keys = registrar.add(pages, rights);
  // Other libraries, and the HCA's own queues, count against the kernel's limit too.
  if (!keys && keys.error() == ENOMEM && !idle_.empty()) {
    while (!idle_.empty()) evict_oldest();
    keys = registrar.add(pages, rights);
  }
  if (!keys) {
    ++counters_.failures;
    const char* const name = strerrorname_np(keys.error());
    return cannot_register(
        registrar, pages, counters_.pinned_bytes,
        fmt::format("{} ({})", std::generic_category().message(keys.error()), name != nullptr ? name : "?"));
  }
  ++counters_.registrations;
  ++counters_.regions;
  counters_.pinned_bytes += pages.size();
  entry->registrar = &registrar;
  entry->keys = *keys;
  entry->pages = pages;
  return entry.release();
}

void Cache::shelve(Entry& entry, Rights rights) {
  Shelf& shelf = shelves_[{entry.registrar, rights}];
  auto next = shelf.upper_bound(entry.pages.begin);
  if (next != shelf.begin() && std::prev(next)->second->pages.contains(entry.pages)) return;
  for (next = shelf.lower_bound(entry.pages.begin); next != shelf.end() && entry.pages.contains(next->second->pages);) {
    retire(*(next++)->second);
  }
  shelf.emplace(entry.pages.begin, &entry);
  entry.shelf = &shelf;
}

Cache::Lease Cache::lease(Entry& entry) {
  if (entry.is_linked()) {
    idle_.erase(idle_.iterator_to(entry));
    idle_bytes_ -= entry.pages.size();
  }
  ++entry.leases;
  Lease lease;
  lease.entry_ = {&entry, Release{this}};
  return lease;
}

void Cache::release(Entry& entry) {
  const std::scoped_lock lock(mutex_);
  if (--entry.leases > 0) return;
  if (entry.shelf == nullptr) return destroy(entry);
  idle_.push_back(entry);
  idle_bytes_ += entry.pages.size();
}

// ---- Letting go ----

void Cache::apply_changes() {
  for (const Range range : watcher_->changed()) counters_.invalidations += retire_overlapping(range);
  watcher_->changed().clear();
}

std::size_t Cache::retire_overlapping(Range pages) {
  std::size_t count = 0;
  for (auto& [key, shelf] : shelves_) {
    const auto after = shelf.lower_bound(pages.end);
    for (; after != shelf.begin() && std::prev(after)->second->pages.end > pages.begin; ++count) {
      retire(*std::prev(after)->second);
    }
  }
  return count;
}

void Cache::retire(Entry& entry) {
  std::exchange(entry.shelf, nullptr)->erase(entry.pages.begin);
  if (entry.leases > 0) return;
  idle_.erase(idle_.iterator_to(entry));
  idle_bytes_ -= entry.pages.size();
  destroy(entry);
}

void Cache::evict_oldest() {
  ++counters_.evictions;
  retire(idle_.front());
}

bool Cache::evict_idle() {
  const std::scoped_lock lock(mutex_);
  const bool any = !idle_.empty();
  while (!idle_.empty()) evict_oldest();
  return any;
}

void Cache::prepare_for_fork() {
  const std::scoped_lock lock(mutex_);
  for (auto next = idle_.begin(); next != idle_.end();) {
    Entry& entry = *next++;
    if (!entry.watched || !watcher_->has_hugetlb_in(entry.pages)) continue;
    ++counters_.evictions;
    retire(entry);
  }
}

void Cache::destroy(Entry& entry) {
  const std::unique_ptr<Entry> owner(&entry);
  entry.registrar->remove(entry.keys);
  --counters_.regions;
  counters_.pinned_bytes -= entry.pages.size();
}

void Cache::keep(ConstBytes memory) {
  const std::scoped_lock lock(mutex_);
  kept_ends_.emplace(Range::of(memory).begin, Range::of(memory).end);
}

void Cache::forget(ConstBytes memory) {
  const std::scoped_lock lock(mutex_);
  kept_ends_.erase(Range::of(memory).begin);
  retire_overlapping(Range::of(memory).pages());
}

void Cache::drop(const Registrar& registrar) {
  const std::scoped_lock lock(mutex_);
  auto shelf = shelves_.lower_bound({&registrar, {}});
  for (; shelf != shelves_.end() && shelf->first.first == &registrar; shelf = shelves_.erase(shelf)) {
    while (!shelf->second.empty()) retire(*shelf->second.begin()->second);
  }
}

void Cache::sweep() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || watcher_ == nullptr) return;
  refused_ = {};
  watcher_->collect();
  apply_changes();
}

// ---- State ----

bool Cache::has_watcher() {
  if (!started_) {
    started_ = Watcher::start();
    if (*started_) watcher_ = (**started_).get();
  }
  return watcher_ != nullptr;
}

std::optional<Error> Cache::why_not_watching() {
  const std::scoped_lock lock(mutex_);
  return has_watcher() ? std::nullopt : std::optional(started_->error());
}

CacheCounters Cache::counters() {
  sweep();
  const std::scoped_lock lock(mutex_);
  return counters_;
}

}  // namespace bmi::ib
