#include "ib/memory/watcher.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>
#include <base/fail.hpp>
#include <cinttypes>
#include <fstream>
#include <latch>

#include "ib/memory/blocked_signals.hpp"

namespace bmi::ib {
namespace {

constexpr std::size_t max_pending_events = 4096;

/// Calls `visit(Range)` for each private anonymous mapping, in order, while it returns true.
template <class Visit>
void each_anonymous_mapping(Visit visit) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Range range;
    char sharing = 0;
    std::uint64_t inode = 1;
    const int fields = std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNu64, &range.begin,
                                   &range.end, &sharing, &inode);
    if (fields == 4 && sharing == 'p' && inode == 0 && !visit(range)) return;
  }
}

/// The whole mappings that `pages` lie in, if all are private and anonymous. A memfd or a file can
/// lose its pages through another descriptor, with no event.
std::optional<Range> anonymous_mappings_around(Range pages) {
  Range run;
  each_anonymous_mapping([&](Range mapping) {
    if (mapping.begin <= pages.begin) {
      run = mapping;
    } else if (mapping.begin == run.end) {
      run.end = mapping.end;
    }
    return mapping.end < pages.end;
  });
  return run.contains(pages) ? std::optional(run) : std::nullopt;
}

}  // namespace

Result<std::unique_ptr<Watcher>> Watcher::start() {
  std::unique_ptr<Watcher> watcher(new Watcher);
  watcher->faults_ = base::private_descriptor(
      static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP |
                             UFFD_FEATURE_PAGEFAULT_FLAG_WP};
  if (!watcher->faults_ || ioctl(watcher->faults_.get(), UFFDIO_API, &api) != 0) {
    return base::fail_errno(errno, "userfaultfd needs Linux 5.11, and a seccomp profile that allows it");
  }
  watcher->stop_ = base::private_descriptor(eventfd(0, EFD_CLOEXEC));
  if (!watcher->stop_) return base::fail_errno(errno, "cannot make an eventfd");
  watcher->pending_.list.reserve(max_pending_events);
  watcher->taken_.list.reserve(max_pending_events);

  // A signal handler that ran on the thread could unmap, and so wait for itself.
  const BlockedSignals inherited;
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
  return watcher;
}

Watcher::~Watcher() {
  if (!thread_.joinable()) return;
  // A child that was cloned without fork handlers shares the descriptor, so closing it is not enough.
  each_anonymous_mapping([&](Range mapping) {
    uffdio_range range{mapping.begin, mapping.size()};
    if (watched_.overlaps(mapping)) ioctl(faults_.get(), UFFDIO_UNREGISTER, &range);
    return true;
  });
  stopping_ = true;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

// ---- The watcher's thread ----

void Watcher::run() {
  std::array<pollfd, 2> sources{{{faults_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (!stopping_) {
    if (::poll(sources.data(), sources.size(), -1) > 0) read_events();
  }
  faults_ = {};  // Now, as the thread frees memory when it ends.
}

void Watcher::read_events() {
  // Reading lets the other thread go on, so the lock is held until the event can be found.
  const std::scoped_lock lock(mutex_);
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
  if (!around) return false;
  // Nothing is ever protected, so no fault needs serving.
  uffdio_register request{.range = {around->begin, around->size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  if (ioctl(faults_.get(), UFFDIO_REGISTER, &request) != 0) return false;
  // Another thread may have changed their far ends meanwhile. From now on that raises an event.
  collect();
  if (const auto now = anonymous_mappings_around(pages)) watched_.add(*now);
  return true;
}

bool Watcher::catch_up(std::uintptr_t page) {
  // An unmap is announced after it has happened. This call fails from then until the event is read.
  constexpr int attempts = 4;
  apply_taken();
  int error = EAGAIN;
  for (int attempt = 0; attempt < attempts && error == EAGAIN; ++attempt) {
    if (attempt > 0) std::this_thread::yield();
    uffdio_writeprotect probe{.range = {page, page_bytes()}, .mode = UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    {
      const std::scoped_lock lock(mutex_);
      error = ioctl(faults_.get(), UFFDIO_WRITEPROTECT, &probe) == 0 ? 0 : errno;
      std::swap(pending_, taken_);
    }
    apply_taken();
  }
  if (error != 0 && error != EAGAIN) {
    watched_.remove({page, page + page_bytes()});
    changed_.push_back({page, page + page_bytes()});
  }
  return error == 0;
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
    kind == Event::Kind::discarded ? discarded_.add(range) : watched_.remove(range);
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
