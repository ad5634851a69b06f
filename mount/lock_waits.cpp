#include "lock_waits.hpp"

#include <protocol/fail.hpp>

namespace pfs::mount {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_waits = 4096;
constexpr std::size_t attending_threads = 8;
/// The keeper calls no client, so a wait asks again, after pauses that grow from the first to the longest.
constexpr Clock::duration first_lock_pause = 250us;
constexpr Clock::duration longest_lock_pause = 50ms;

// A caller that has been killed may have closed its files already, and would leave the lock behind.
void grant(Request& request, OpenFile& file, const HeldLock& wanted) {
  if (!request.reply(fuse_reply_err, 0)) (void)file.unlock(wanted.handle, wanted.owner, wanted.lock);
}

}  // namespace

LockWaits::LockWaits(DropPages drop_pages, Refuse refuse)
    : drop_pages_(std::move(drop_pages)), refuse_(std::move(refuse)) {
  attended_.reserve(attending_threads);
  threads_.resize(attending_threads);
  for (std::jthread& thread : threads_) thread = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void LockWaits::stop() {
  threads_.clear();
  const std::scoped_lock lock(mutex_);
  waits_.clear();
}

void LockWaits::take(Request& request, const OpenFilePtr& file, const HeldLock& wanted, Clock::duration patience) {
  const auto taken = file->lock(wanted);
  if (taken && !file->stale_pages(wanted.handle)) return grant(request, *file, wanted);
  if (!taken && (taken.error().code != Errc::locked || patience == 0s)) {
    return refuse_(request, file->id(), taken.error());
  }
  const std::scoped_lock lock(mutex_);
  if (!taken && waits_.size() >= max_waits) return refuse_(request, file->id(), bare_refusal(Errc::limit));
  const Instant now = Clock::now();
  waits_.emplace(taken ? now : now + first_lock_pause,
                 Wait{request.defer(), file, wanted, now + patience, static_cast<bool>(taken), first_lock_pause});
  ++news_;
  has_news_.notify_one();
}

void LockWaits::drop_pages_soon(const OpenFilePtr& file) {
  const std::scoped_lock lock(mutex_);
  file->awaits_drop = true;
  const auto is_alike = [&](const auto& each) { return !each.second.request && each.second.file == file; };
  if (std::ranges::any_of(waits_, is_alike)) return;
  waits_.emplace(Clock::now(), Wait{.file = file});
  ++news_;
  has_news_.notify_one();
}

void LockWaits::note_release(FileId file) {
  const std::scoped_lock lock(mutex_);
  if (waits_.empty()) return;
  const Instant now = Clock::now();
  for (auto next = waits_.upper_bound(now); next != waits_.end();) {
    const auto wait = next++;
    if (wait->second.file->id() != file) continue;
    auto node = waits_.extract(wait);
    node.key() = now;
    waits_.insert(std::move(node));
    ++news_;
    has_news_.notify_one();
  }
}

// Asking first costs the keeper no commit.
bool LockWaits::attend(Wait& wait) {
  OpenFile& file = *wait.file;
  if (!wait.request) {
    drop_pages_(file.id());
    file.awaits_drop = false;
    return true;
  }
  if (!wait.has_lock) {
    // A caller that has asked not to wait expects no EINTR, and its brief wait ends soon anyway.
    const bool is_brief = wait.ends - Clock::now() < 1s;
    const bool is_unwanted = is_brief ? wait.request->is_answered() : wait.request->is_interrupted();
    if (is_unwanted) return static_cast<bool>(wait.request->end(EINTR));
    const auto obstacle = file.find_obstacle(wait.wanted.owner, wait.wanted.lock);
    Result<void> taken = obstacle ? bare_refusal(Errc::locked) : obstacle.error();
    if (obstacle && !*obstacle) taken = file.lock(wait.wanted);
    if (!taken) {
      wait.pause = std::min(wait.pause * 3 / 2, longest_lock_pause);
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
  const auto is_free = [this](const auto& each) { return std::ranges::count(attended_, each.second.file->id()) == 0; };
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const auto next = std::ranges::find_if(waits_, is_free);
    if (const Instant due = next != waits_.end() ? next->first : Clock::now() + 1h; due > Clock::now()) {
      has_news_.wait_until(lock, stop, due, [this, seen = news_] { return news_ != seen; });
      continue;
    }
    auto node = waits_.extract(next);
    const FileId file = attended_.emplace_back(node.mapped().file->id());
    if (std::ranges::any_of(waits_, is_free)) {
      ++news_;
      has_news_.notify_one();
    }
    lock.unlock();
    try {
      if (attend(node.mapped())) node = {};
    } catch (const std::bad_alloc&) {
      node = {};
    }
    lock.lock();
    std::erase(attended_, file);
    if (node) node.key() = Clock::now() + node.mapped().pause;
    waits_.insert(std::move(node));
  }
}

}  // namespace pfs::mount
