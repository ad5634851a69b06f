#include "lock_waits.hpp"

#include <protocol/fail.hpp>

namespace pfs::mount {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_waits = 4096;
/// The keeper calls no client, so a wait asks again, after pauses that grow from the first to the longest.
constexpr Clock::duration first_lock_pause = 250us;
constexpr Clock::duration longest_lock_pause = 50ms;

// A caller that has been killed may have closed its files already, and would leave the lock behind.
void grant(Request& request, OpenFile& file, const HeldLock& wanted) {
  if (!request.reply(fuse_reply_err, 0)) (void)file.unlock(wanted.handle, wanted.owner, wanted.lock);
}

}  // namespace

LockWaits::LockWaits(DropPages drop_pages, Refuse refuse)
    : drop_pages_(std::move(drop_pages)),
      refuse_(std::move(refuse)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void LockWaits::stop() {
  thread_ = {};
  arrivals_.clear();
}

void LockWaits::take(Request& request, const OpenFilePtr& file, const HeldLock& wanted, Clock::duration patience) {
  const auto taken = file->lock(wanted);
  if (taken && !file->stale_pages(wanted.handle)) return grant(request, *file, wanted);
  if (!taken && (taken.error().code != Errc::locked || patience == 0s)) {
    return refuse_(request, file->id(), taken.error());
  }
  const std::scoped_lock lock(mutex_);
  if (!taken && count_ >= max_waits) return refuse_(request, file->id(), bare_refusal(Errc::limit));
  const Instant now = Clock::now();
  arrivals_.push_back({request.defer(), file, wanted, now + patience, static_cast<bool>(taken), first_lock_pause,
                       taken ? now : now + first_lock_pause});
  ++count_;
  has_news_.notify_one();
}

void LockWaits::note_release(FileId file) {
  const std::scoped_lock lock(mutex_);
  if (count_ == 0) return;
  released_.insert(file);
  has_news_.notify_one();
}

// Asking first costs the keeper no commit.
bool LockWaits::attend(Wait& wait) {
  OpenFile& file = *wait.file;
  if (!wait.has_lock) {
    if (wait.request->is_interrupted()) return static_cast<bool>(wait.request->end(EINTR));
    const auto obstacle = file.find_obstacle(wait.wanted.owner, wait.wanted.lock);
    Result<void> taken = obstacle ? bare_refusal(Errc::locked) : obstacle.error();
    if (obstacle && !*obstacle) taken = file.lock(wait.wanted);
    if (!taken) {
      wait.pause = std::min(wait.pause * 3 / 2, longest_lock_pause);
      wait.next_try = Clock::now() + wait.pause;
      if (taken.error().code == Errc::locked && Clock::now() < wait.ends) return false;
      refuse_(*wait.request, file.id(), taken.error());
      return true;
    }
  }
  if (const auto mark = file.stale_pages(wait.wanted.handle)) {
    drop_pages_(file.id());
    file.note_pages_dropped(*mark);
  }
  grant(*wait.request, file, wait.wanted);
  return true;
}

void LockWaits::run(const std::stop_token& stop) {
  std::list<Wait> waits;  // In the order of their arrival.
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Instant next =
        waits.empty() ? Clock::now() + 1h : std::ranges::min_element(waits, {}, &Wait::next_try)->next_try;
    has_news_.wait_until(lock, stop, next, [this] { return !arrivals_.empty() || !released_.empty(); });
    waits.splice(waits.end(), arrivals_);
    const std::set<FileId> released = std::exchange(released_, {});
    lock.unlock();
    const std::size_t ended = waits.remove_if([&](Wait& wait) {
      try {
        return (Clock::now() >= wait.next_try || released.contains(wait.file->id())) && attend(wait);
      } catch (const std::bad_alloc&) {
        return true;
      }
    });
    lock.lock();
    count_ -= ended;
  }
}

}  // namespace pfs::mount
