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

std::size_t requested_bytes(const CacheEntry& entry) {
  std::size_t sum = entry.requested_bytes;
  for (const Hold& hold : entry.holds) sum += hold.requested_bytes;
  return sum;
}

bool any_entry(const CacheEntry& /*entry*/) { return true; }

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

// ---- Hits that need no lock but the shard's ----

CacheShard& Cache::lend_shard() {
  const std::scoped_lock lock(mutex_);
  const auto unused = std::ranges::find_if(shards_, [](const CacheShard& shard) { return !shard.has_client; });
  CacheShard& shard = unused != shards_.end() ? *unused : shards_.emplace_back();
  shard.has_client = true;
  return shard;
}

Result<Cache::Lease> Cache::pin(const Request& request) {
  std::optional<Lease> hit = try_own_shard(request);
  if (hit) return std::move(*hit);
  const std::scoped_lock lock(mutex_);
  const auto hold = find_or_register(request);
  TRY(hold);
  return Lease(*this, **hold);
}

std::optional<Cache::Lease> Cache::try_own_shard(const Request& request) {
  if (request.policy.fork_safety == ForkSafety::none) return std::nullopt;
  Hold* const hold = request.shard.lease(request.needed);
  if (hold == nullptr) return std::nullopt;
  Lease lease(*this, *hold);
  const Range pages = request.needed.pages;
  if (hold->entry->watched) {
    // In this order. Once the watcher is settled, each earlier change has retired its entries, perhaps this one.
    const bool is_current = request.policy.watch && watcher_->is_settled(pages.begin) && hold->shelved;
    if (!is_current || may_have_had_guard(*hold->entry, pages)) return std::nullopt;
  }
  request.shard.count_hit(*hold, pages);
  return lease;
}

bool Cache::may_have_had_guard(const CacheEntry& entry, Range pages) const {
  if (!entry.may_get_guard) return false;
  // In this order, so that a page which comes back between the two is not missed by both.
  return !are_present(pages) || count_faults_() != entry.faults_when_pinned;
}

void Cache::release(Hold& hold) {
  const bool released = hold.shard.try_release(hold);
  if (released) return;
  // Nobody can find the hold, so it gains no lease meanwhile.
  const std::scoped_lock lock(mutex_);
  hold.shard.remove(hold);
  destroy(hold);
}

// ---- Pinning ----

Result<Hold*> Cache::find_or_register(const Request& request) {
  const Range needed = request.needed.pages;
  if (request.policy.fork_safety == ForkSafety::none) {
    ++counters_.failures;
    return base::fail(Errc::system, "cannot register memory with {}: {}", request.needed.registrar->name(),
                      describe(request.policy.fork_safety));
  }
  CacheEntry* const found = find_fresh(request);
  if (found != nullptr && !may_have_had_guard(*found, needed)) {
    Hold& hold = share(*found, request.shard);
    request.shard.count_hit(hold, needed);
    return &hold;
  }
  ++counters_.misses;
  if (found != nullptr) {
    // A program that never stops faulting must not register a whole stretch for each piece of it. So an
    // entry is replaced only when it has been asked for as much as replacing it would register.
    if (requested_bytes(*found) < found->registered.pages.size()) {
      found->requested_bytes += needed.size();
      return pin_once(request);
    }
    ++counters_.invalidations;
    retire(*found);
  }
  return pin_and_shelve(request);
}

Hold& Cache::share(CacheEntry& entry, CacheShard& shard) {
  for (Hold& hold : entry.holds) {
    if (&hold.shard != &shard || !hold.shelved) continue;
    shard.lease(hold);
    return hold;
  }
  auto hold = std::make_unique<Hold>(shard);
  hold->entry = &entry;
  shard.add_shelved(*hold);
  entry.holds.push_back(*hold);
  return *hold.release();
}

Result<Hold*> Cache::pin_once(const Request& request) {
  return add(request.shard, request.needed, share_for_transfers(request.policy));
}

// Falls back on pin_once() for memory that may not stay registered.
Result<Hold*> Cache::pin_and_shelve(const Request& request) {
  const PinPolicy& policy = request.policy;
  const Range needed = request.needed.pages;
  const auto kept = kept_around(request.bytes);
  Coverage stretch = request.needed;
  stretch.pages = stretch_around(request.bytes, kept.value_or(request.buffer), policy);
  bool lasts = false;
  if (policy.fork_safety == ForkSafety::by_kernel) {
    lasts = kept || (policy.watch && start_watching(stretch.pages, needed));
  } else if (kept) {
    // A child lacks whatever is registered, so a page that also holds other data must not stay so.
    stretch.pages = stretch.pages.overlap(kept->whole_pages());
    lasts = stretch.pages.contains(needed);
  }
  if (!lasts) return pin_once(request);

  auto added = add(request.shard, stretch, share_for_transfers(policy));
  if (!added && stretch.pages != needed) added = pin_once(request);
  TRY(added);
  CacheEntry& entry = *(*added)->entry;
  entry.watched = !kept;
  entry.may_get_guard = entry.watched && watcher_->misses_guards_on(entry.registered.pages);
  entry.requested_bytes = needed.size();
  try {
    shelve(**added);
  } catch (const std::bad_alloc&) {
    ++counters_.failures;  // It then serves this one transfer.
  }
  // Last, as registering causes faults of its own. No guard can come meanwhile, since the buffer is in use.
  if (entry.may_get_guard) entry.faults_when_pinned = count_faults_();
  return added;
}

Result<Cache::Lease> Cache::reserve(Registrar& registrar, ConstBytes memory, Rights rights, const PinPolicy& policy) {
  const Range pages = Range::of(memory).pages();
  // These pages hold nothing else and a child has no use for them, so the advice is never taken back.
  if (policy.fork_safety == ForkSafety::none &&
      madvise(reinterpret_cast<void*>(pages.begin), pages.size(), MADV_DONTFORK) != 0) {
    return base::fail_errno(errno, "cannot keep the buffers of {} from a forked child", registrar.name());
  }
  const std::scoped_lock lock(mutex_);
  const auto hold = add(reserved_, {&registrar, rights, pages}, policy.limit_bytes);
  TRY(hold);
  return Lease(*this, **hold);
}

CacheEntry* Cache::find_fresh(const Request& request) {
  CacheEntry* const found = shelves_.find(request.needed);
  if (found == nullptr || !found->watched) return found;
  const bool caught_up = request.policy.watch && watcher_->catch_up(request.needed.pages.begin);
  apply_changes();
  return caught_up ? shelves_.find(request.needed) : nullptr;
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

Result<Hold*> Cache::add(CacheShard& shard, const Coverage& coverage, std::size_t limit_bytes) {
  Registrar& registrar = *coverage.registrar;
  const Range pages = coverage.pages;
  const bool fits = make_room(pages.size(), limit_bytes);
  if (!fits) {
    ++counters_.failures;
    return cannot_register(registrar, pages, counters_.pinned_bytes,
                           fmt::format("that would pass {}, which is what the limit or `pin_limit` leaves for it",
                                       base::format_size(limit_bytes)));
  }
  auto entry = std::make_unique<CacheEntry>();
  auto hold = std::make_unique<Hold>(shard);
  auto keys = registrar.add(pages, coverage.rights);
  // Other libraries, and the HCA's own queues, count against the kernel's limit too.
  if (!keys && keys.error() == ENOMEM) {
    const bool made_room = evict_idle_if(any_entry);
    if (made_room) keys = registrar.add(pages, coverage.rights);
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
  entry->registered = coverage;
  entry->keys = *keys;
  entry->holds.push_back(*hold);
  hold->entry = entry.release();
  shard.add(*hold);
  return hold.release();
}

bool Cache::make_room(std::size_t bytes, std::size_t limit_bytes) {
  const auto fits = [&] { return counters_.pinned_bytes + bytes <= limit_bytes; };
  if (fits() && counters_.regions <= max_idle_entries) return true;
  // Nothing is evicted in vain, unless other threads lease what is idle now before its turn comes.
  LeasedTotal leased = sum_leased();
  if (leased.bytes + bytes > limit_bytes) leased = count_leased();
  if (leased.bytes + bytes > limit_bytes) return false;
  while (!fits() || counters_.regions > leased.entries + max_idle_entries) {
    const bool evicted = evict_oldest_hold();
    if (!evicted) break;
  }
  return fits();
}

// Quick, but too high if several contexts lease one entry, since it counts for each.
LeasedTotal Cache::sum_leased() {
  LeasedTotal sum = reserved_.leased_total();
  for (CacheShard& shard : shards_) {
    const LeasedTotal part = shard.leased_total();
    sum.entries += part.entries;
    sum.bytes += part.bytes;
  }
  return sum;
}

LeasedTotal Cache::count_leased() {
  ++censuses_;
  LeasedTotal census;
  const auto count_once = [&](CacheEntry& entry) {
    if (entry.last_census == censuses_) return;
    entry.last_census = censuses_;
    ++census.entries;
    census.bytes += entry.registered.pages.size();
  };
  reserved_.each_leased_entry(count_once);
  for (CacheShard& shard : shards_) shard.each_leased_entry(count_once);
  return census;
}

void Cache::shelve(Hold& hold) {
  CacheEntry& entry = *hold.entry;
  if (shelves_.find_around(entry.registered) != nullptr) return;
  while (CacheEntry* const smaller = shelves_.find_inside(entry.registered)) retire(*smaller);
  shelves_.add(entry);
  entry.shelved = true;
  hold.shard.shelve(hold);
}

// ---- Letting go ----

void Cache::apply_changes() {
  for (const Range range : watcher_->changed()) counters_.invalidations += retire_overlapping(range);
  watcher_->on_changes_applied();
}

std::size_t Cache::retire_overlapping(Range pages) {
  std::size_t count = 0;
  while (CacheEntry* const entry = shelves_.find_overlapping(pages)) {
    retire(*entry);
    ++count;
  }
  return count;
}

// The entry then ends with its last lease.
void Cache::retire(CacheEntry& entry) {
  shelves_.remove(entry);
  entry.shelved = false;
  CacheShard::Holds idle;
  for (Hold& hold : entry.holds) {
    const bool has_left = hold.shard.unshelve(hold);
    if (has_left) idle.push_back(hold);
  }
  idle.clear_and_dispose([&](Hold* hold) { destroy(*hold); });
}

// An entry goes with its last hold, and so in the order of its latest use by any context. False if none is idle.
bool Cache::evict_oldest_hold() {
  CacheShard* oldest = nullptr;
  Clock::time_point oldest_since = Clock::time_point::max();
  for (CacheShard& shard : shards_) {
    const auto since = shard.oldest_idle_since();
    if (!since || *since >= oldest_since) continue;
    oldest = &shard;
    oldest_since = *since;
  }
  if (oldest == nullptr) return false;
  Hold* const hold = oldest->take_oldest_idle();
  if (hold != nullptr) evict(*hold);
  return true;
}

// Returns whether that ended a registration.
template <class Predicate>
bool Cache::evict_idle_if(Predicate is_unwanted) {
  const std::uint64_t before = counters_.evictions;
  for (CacheShard& shard : shards_) {
    shard.take_idle_if(is_unwanted).clear_and_dispose([&](Hold* hold) { evict(*hold); });
  }
  return counters_.evictions > before;
}

void Cache::evict(Hold& hold) {
  const bool was_last = destroy(hold);
  if (was_last) ++counters_.evictions;
}

bool Cache::evict_idle() {
  const std::scoped_lock lock(mutex_);
  return evict_idle_if(any_entry);
}

void Cache::prepare_for_fork() {
  const std::scoped_lock lock(mutex_);
  evict_idle_if(
      [&](const CacheEntry& entry) { return entry.watched && watcher_->has_hugetlb_in(entry.registered.pages); });
}

// `hold` has left its shard. Returns whether it was the last of its entry, which has then gone too.
bool Cache::destroy(Hold& hold) {
  const std::unique_ptr<Hold> owned_hold(&hold);
  CacheEntry& entry = *hold.entry;
  entry.requested_bytes += hold.requested_bytes;
  entry.holds.erase(entry.holds.iterator_to(hold));
  if (!entry.holds.empty()) return false;

  const std::unique_ptr<CacheEntry> owned_entry(&entry);
  if (entry.shelved) shelves_.remove(entry);
  entry.registered.registrar->remove(entry.keys);
  --counters_.regions;
  counters_.pinned_bytes -= entry.registered.pages.size();
  return true;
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
  while (CacheEntry* const entry = shelves_.find_any(registrar)) retire(*entry);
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
  CacheCounters all = counters_;
  for (const CacheShard& shard : shards_) all.hits += shard.hits();
  return all;
}

std::uint64_t Cache::censuses() {
  const std::scoped_lock lock(mutex_);
  return censuses_;
}

}  // namespace bmi::ib
