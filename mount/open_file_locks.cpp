// An open file's locks. This host sorts out those of its own programs, and the keeper sees only their sum.
#include <protocol/fail.hpp>

#include "open_file.hpp"

namespace pfs::mount {

// What has been gathered stays with its writer, whose commit the keeper then refuses.
void OpenFile::lose_locks(const Error& error) {
  const std::optional<File> last = std::exchange(locker_, std::nullopt);
  const std::scoped_lock lock(mutex_);
  for (auto& [id, handle] : handles_) {
    handle.failure = Error{Errc::lock_lost, error.message};
    handle.has_lost_locks = true;
  }
  locks_ = {};
  under_locks_.reset();
  pages_version_.reset();
  end_readers();
}

// A new lock always needs the keeper's word that this host still has those that cover it.
Result<void> OpenFile::reduce_locks(LockTable wanted) {
  if (wanted.size() > max_locks || wanted.sum() != locks_.sum()) return send_locks(std::move(wanted));
  const std::scoped_lock lock(mutex_);
  locks_ = std::move(wanted);
  return {};
}

Result<void> OpenFile::send_locks(LockTable wanted) {
  if (wanted.size() > max_locks) return fail(Errc::limit, "a file takes {} locks from one host", max_locks);
  const std::vector<Lock> sum = wanted.sum();
  if (!has_been_locked_) {
    TRY(holdings_.check_room());
    ++holdings_.holds;
    has_been_locked_ = true;
  }
  if (!locker_) {
    auto fresh = anchor_.duplicate();
    TRY(fresh);
    locker_.emplace(*std::move(fresh));
  }
  auto outcome = locker_->set_locks(sum);
  auto twin = outcome ? locker_->duplicate() : outcome.error();
  if (!twin) {
    if (outcome || locker_->has_failed()) lose_locks(twin.error());
    return twin.error();
  }
  writer_.reset();
  note_latest_version(locker_->last_version());
  const std::scoped_lock lock(mutex_);
  locks_ = std::move(wanted);
  under_locks_.reset();
  if (!sum.empty()) under_locks_.emplace(*std::move(twin));
  end_readers();
  return {};
}

Result<void> OpenFile::lock(const HeldLock& wanted) {
  const Turn turn(turn_);
  (void)commit(turn);
  TRY(check(wanted.handle, false));
  if (locks_.find_obstacle(wanted.owner, wanted.lock)) return bare_refusal(Errc::locked);
  LockTable table = locks_;
  table.add(wanted);
  TRY(send_locks(table));
  // If its caller was killed meanwhile, the handle may have gone without seeing this lock.
  auto is_open = check(wanted.handle, false);
  if (!is_open && table.remove(wanted.handle)) TRY(reduce_locks(std::move(table)));
  return is_open;
}

Result<void> OpenFile::unlock(HandleId handle, LockOwner owner, const Lock& range) {
  if (const std::scoped_lock lock(mutex_); !locks_.has(owner, range) && !has_lost_locks(handle)) return {};
  const Turn turn(turn_);
  const auto committed = commit(turn);
  if (LockTable table = locks_; table.remove(owner, range)) TRY(reduce_locks(std::move(table)));
  TRY(committed);
  return check(handle, false);
}

bool OpenFile::has_shared_lock(LockOwner owner, LockFamily family) {
  const std::scoped_lock lock(mutex_);
  return locks_.has(owner, {family}, LockMode::shared);
}

bool OpenFile::is_obstacle_closing(LockOwner owner, const Lock& wanted) {
  const std::scoped_lock lock(mutex_);
  const auto obstacle = locks_.find_obstacle(owner, wanted);
  if (!obstacle) return false;
  const auto found = handles_.find(obstacle->handle);
  return found == handles_.end() || found->second.has_been_closed;
}

bool OpenFile::has_lost_locks(HandleId handle) const {
  const auto found = handles_.find(handle);
  return found != handles_.end() && found->second.has_lost_locks;
}

Result<std::optional<HeldLock>> OpenFile::find_obstacle(LockOwner owner, const Lock& wanted) {
  std::unique_lock lock(mutex_);
  if (auto local = locks_.find_obstacle(owner, wanted)) return local;
  lock.unlock();
  const Turn turn(turn_);
  auto asker = anchor_.duplicate();
  TRY(asker);
  const auto remote = (locker_ ? *locker_ : *asker).find_lock(wanted);
  TRY(remote);
  return *remote ? std::optional(HeldLock{**remote}) : std::nullopt;
}

}  // namespace pfs::mount
