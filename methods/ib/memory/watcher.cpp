#include "ib/memory/watcher.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>
#include <base/blocked_signals.hpp>
#include <base/fail.hpp>
#include <base/pages.hpp>
#include <cinttypes>
#include <fstream>
#include <latch>

#include "ib/memory/guards.hpp"

namespace bmi::ib {
namespace {

constexpr std::size_t max_pending_events = 4096;

struct AnonymousMapping {
  Range range;
  bool is_hugetlb = false;
};

/// Calls `visit(AnonymousMapping)` for each private anonymous mapping, in order, while it returns true.
template <class Visit>
void each_anonymous_mapping(Visit visit) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Range range;
    char sharing = 0;
    std::uint64_t inode = 1;
    int name_at = 0;
    const int fields = std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNu64 " %n",
                                   &range.begin, &range.end, &sharing, &inode, &name_at);
    if (fields != 4 || sharing != 'p') continue;
    // MAP_HUGETLB makes a file, but one to which there is no path and no descriptor.
    const bool is_hugetlb =
        std::string_view(line).substr(static_cast<std::size_t>(name_at)) == "/anon_hugepage (deleted)";
    if ((inode == 0 || is_hugetlb) && !visit(AnonymousMapping{range, is_hugetlb})) return;
  }
}

/// The whole mappings that `pages` lie in, if all are private and anonymous. A memfd or a file can
/// lose its pages through another descriptor, with no event.
std::optional<AnonymousMapping> anonymous_mappings_around(Range pages) {
  AnonymousMapping run;
  each_anonymous_mapping([&](AnonymousMapping mapping) {
    if (mapping.range.begin <= pages.begin) {
      run = mapping;
    } else if (mapping.range.begin == run.range.end) {
      run.range.end = mapping.range.end;
      run.is_hugetlb = run.is_hugetlb && mapping.is_hugetlb;
    }
    return mapping.range.end < pages.end;
  });
  return run.range.contains(pages) ? std::optional(run) : std::nullopt;
}

constexpr std::string_view kernel_too_old = "watching memory needs Linux 5.13";

Error no_write_protection() {
  return base::fail(
      Errc::system,
      "this kernel's userfaultfd has no write-protect mode, which POWER lacks, and arm64 before Linux 6.10");
}

Result<base::Descriptor> open_userfaultfd() {
  base::Descriptor faults = base::private_descriptor(
      static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
  if (!faults) {
    const int error = errno;
    if (error == ENOSYS) return base::fail(Errc::system, "this kernel, or this sandbox, has no userfaultfd");
    if (error == EINVAL) return base::fail(Errc::system, "{}", kernel_too_old);
    if (error == EPERM) return base::fail_errno(error, "userfaultfd needs a seccomp profile that allows it");
    return base::fail_errno(error, "cannot open a userfaultfd");
  }
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP |
                             UFFD_FEATURE_PAGEFAULT_FLAG_WP};
  if (ioctl(faults.get(), UFFDIO_API, &api) != 0) {
    if (errno == EINVAL) return no_write_protection();
    return base::fail_errno(errno, "cannot set up a userfaultfd");
  }
  // Older kernels accept a feature that they lack, and leave it out of the answer.
  if ((api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0) return no_write_protection();
  return faults;
}

}  // namespace

Result<std::unique_ptr<Watcher>> Watcher::start() {
  auto faults = open_userfaultfd();
  TRY(faults);
  std::unique_ptr<Watcher> watcher(new Watcher);
  watcher->faults_ = std::move(*faults);
  TRY(watcher->stop_.open());
  watcher->pending_.list.reserve(max_pending_events);
  watcher->taken_.list.reserve(max_pending_events);

  // A signal handler that ran on the thread could unmap, and so wait for itself.
  const base::BlockedSignals inherited;
  const auto running = std::make_shared<std::latch>(1);
  try {
    watcher->thread_ = std::thread([self = watcher.get(), running] {
      running->count_down();
      self->run();
    });
  } catch (const std::system_error& error) {
    return base::fail_errno(error.code().value(), "cannot start a thread");
  }
  running->wait();  // A thread may allocate as it starts.
  TRY(watcher->test_kernel());
  return watcher;
}

// The thread must be running, since unmapping the page raises an event.
Result<void> Watcher::test_kernel() {
  const auto memory = base::Pages::map(page_bytes());
  TRY(memory);
  const Range page = Range::of(memory->bytes());
  if (probe(page.begin) != PageState::unwatched) return base::fail(Errc::system, "{}", kernel_too_old);
  if (!subscribe(page)) return base::fail_errno(errno, "userfaultfd refuses to watch memory");
  if (probe(page.begin) != PageState::watched) {
    return base::fail(Errc::system, "this kernel's userfaultfd does not tell which memory it watches");
  }
  kernel_allows_guards_ = try_install_guard(page);
  return {};
}

Watcher::~Watcher() {
  if (!thread_.joinable()) return;
  // A child that was cloned without fork handlers shares the descriptor, so closing it is not enough.
  each_anonymous_mapping([&](AnonymousMapping mapping) {
    uffdio_range range{mapping.range.begin, mapping.range.size()};
    if (watched_.overlaps(mapping.range)) ioctl(faults_.get(), UFFDIO_UNREGISTER, &range);
    return true;
  });
  stopping_ = true;
  stop_.signal();
  thread_.join();
}

// ---- The watcher's thread ----

void Watcher::run() {
  std::array<pollfd, 2> sources{{{faults_.get(), POLLIN, 0}, {stop_.descriptor(), POLLIN, 0}}};
  while (!stopping_) {
    if (::poll(sources.data(), sources.size(), -1) > 0) read_events();
  }
  faults_ = {};  // Now, as the thread frees memory when it ends.
}

void Watcher::read_events() {
  // Reading lets the other thread go on, so the lock is held until the event can be found.
  const std::scoped_lock lock(mutex_);
  has_news_ = true;
  for (uffd_msg message; read(faults_.get(), &message, sizeof message) == sizeof message;) {
    const auto removed = message.arg.remove;
    const auto moved = message.arg.remap;
    Event event{{removed.start, removed.end}, Event::Kind::unmapped};
    if (message.event == UFFD_EVENT_REMOVE) event.kind = Event::Kind::discarded;
    if (message.event == UFFD_EVENT_REMAP) event = {{moved.from, moved.from + moved.len}, Event::Kind::moved};
    if (event.range.empty()) continue;
    if (pending_.list.size() < max_pending_events) {
      pending_.list.push_back(event);
      continue;
    }
    pending_.lost = pending_.lost.hull(event.range);
    if (event.kind == Event::Kind::discarded) pending_.lost_discards = pending_.lost_discards.hull(event.range);
  }
}

// ---- The cache's side ----

bool Watcher::watch(Range pages) {
  if (watched_.covers(pages)) return true;
  // Watching part of a mapping would split it, and mremap() refuses a range that is split.
  const auto around = anonymous_mappings_around(pages);
  if (!around || !subscribe(around->range)) return false;
  // Another thread may have changed their far ends meanwhile. From now on that raises an event.
  collect();
  if (const auto now = anonymous_mappings_around(pages)) {
    if (now->is_hugetlb) {
      hugetlb_.add(now->range);
    } else {
      hugetlb_.remove(now->range);
    }
    watched_.add(now->range);
  }
  return true;
}

bool Watcher::subscribe(Range mappings) const {
  // Nothing is ever protected, so no fault needs serving.
  uffdio_register request{.range = {mappings.begin, mappings.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  return ioctl(faults_.get(), UFFDIO_REGISTER, &request) == 0;
}

// UFFDIO_CONTINUE is meant for shared memory. For ours it always fails, and its error is the answer. It reaches
// no page table, whereas UFFDIO_WRITEPROTECT splits a transparent huge page, and must know the size of a hugetlb one.
Watcher::PageState Watcher::probe(std::uintptr_t page) const {
  uffdio_continue request{.range = {page, page_bytes()}, .mode = UFFDIO_CONTINUE_MODE_DONTWAKE};
  if (ioctl(faults_.get(), UFFDIO_CONTINUE, &request) == 0) return PageState::unwatched;
  switch (errno) {
    case EAGAIN: return PageState::event_pending;
    case EINVAL: return PageState::watched;
    default: return PageState::unwatched;
  }
}

bool Watcher::catch_up(std::uintptr_t page) {
  // An unmap is announced after it has happened. The probe says so from then until the event is read.
  constexpr int attempts = 4;
  apply_taken();
  PageState state = PageState::event_pending;
  for (int attempt = 0; attempt < attempts && state == PageState::event_pending; ++attempt) {
    if (attempt > 0) std::this_thread::yield();
    {
      const std::scoped_lock lock(mutex_);
      state = probe(page);
      std::swap(pending_, taken_);
    }
    apply_taken();
  }
  if (state == PageState::unwatched) {
    watched_.remove({page, page + page_bytes()});
    changed_.push_back({page, page + page_bytes()});
  }
  return state == PageState::watched;
}

// In this order. A change shows in the probe until its event is read, and in `has_news_` from before then.
bool Watcher::is_settled(std::uintptr_t page) const { return probe(page) == PageState::watched && !has_news_; }

void Watcher::on_changes_applied() {
  changed_.clear();
  if (!has_news_) return;
  const std::scoped_lock lock(mutex_);
  if (pending_.empty() && taken_.empty()) has_news_ = false;
}

void Watcher::collect() {
  apply_taken();
  {
    const std::scoped_lock lock(mutex_);
    std::swap(pending_, taken_);
  }
  apply_taken();
}

// If memory runs out here, the events stay in `taken_`. So this is also called before taking more, or a
// registration could be trusted after its memory has gone.
void Watcher::apply_taken() {
  for (const auto& [range, kind] : taken_.list) {
    changed_.push_back(range);
    if (kind == Event::Kind::discarded) {
      discarded_.add(range);
    } else {
      watched_.remove(range);
    }
    if (kind == Event::Kind::unmapped) discarded_.remove(range);
  }
  taken_.list.clear();
  if (!taken_.lost.empty()) {
    changed_.push_back(taken_.lost);
    watched_.remove(taken_.lost);
  }
  if (!taken_.lost_discards.empty()) discarded_.add(taken_.lost_discards);
  taken_.lost = taken_.lost_discards = {};
}

}  // namespace bmi::ib
