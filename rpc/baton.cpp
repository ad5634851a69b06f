#include "baton.hpp"

#include <utility>

namespace pfs::rpc {

bool Baton::try_take() {
  const std::scoped_lock lock(mutex_);
  is_summoned_ = false;
  return !std::exchange(is_held_, true);
}

void Baton::lay_down() {
  std::unique_lock lock(mutex_);
  is_held_ = false;
  ++times_laid_down_;
  if (!std::exchange(is_deputy_asleep_, false)) return;
  lock.unlock();
  has_news_.notify_one();
}

bool Baton::summon_deputy() {
  std::unique_lock lock(mutex_);
  if (is_held_) return false;
  is_summoned_ = true;
  lock.unlock();
  has_news_.notify_one();
  return true;
}

void Baton::await() {
  std::unique_lock lock(mutex_);
  while (true) {
    const std::uint64_t seen = times_laid_down_;
    if (has_news_.wait_for(lock, patience, [this] { return is_summoned_; })) break;
    if (times_laid_down_ != seen) continue;
    if (!is_held_) break;
    is_deputy_asleep_ = true;
    has_news_.wait(lock, [this] { return !is_deputy_asleep_; });
  }
  is_summoned_ = false;
  is_held_ = true;
}

}  // namespace pfs::rpc
