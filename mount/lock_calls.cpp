// fcntl's locks and flock's.
#include <sys/file.h>

#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

using namespace std::chrono_literals;

/// The caller can end the wait with a signal.
constexpr Clock::duration endless_patience = 24h * 365 * 100;
/// The kernel tells us of a file's last close only after that has returned, so its locks may be about to go.
constexpr Clock::duration patience_with_close = 50ms;

Lock lock_in(const struct flock& range) {
  Lock lock{LockFamily::fcntl, range.l_type == F_RDLCK ? LockMode::shared : LockMode::exclusive};
  lock.start = static_cast<std::uint64_t>(range.l_start);
  if (range.l_len != 0) lock.end = lock.start + static_cast<std::uint64_t>(range.l_len);
  return lock;
}

Result<void> release_lock(const Call& call, OpenFile& file, const fuse_file_info& info, const Lock& range) {
  const auto released = file.unlock(handle_in(&info), LockOwner{info.lock_owner}, range);
  call.mount.lock_waits.note_release(call.inode);
  TRY(released);
  return call.request.end(0);
}

}  // namespace

Result<void> test_range_lock(const Call& call, fuse_file_info* info, struct flock* range) {
  const auto file = open_file_of(call);
  TRY(file);
  const auto obstacle = (*file)->find_obstacle(LockOwner{info->lock_owner}, lock_in(*range));
  TRY(obstacle);
  struct flock given{};
  given.l_type = F_UNLCK;
  if (*obstacle) {
    const Lock& lock = (*obstacle)->lock;
    given.l_type = lock.mode == LockMode::shared ? F_RDLCK : F_WRLCK;
    given.l_start = static_cast<off_t>(lock.start);
    given.l_len = lock.end > max_file_bytes ? 0 : static_cast<off_t>(lock.end - lock.start);
    given.l_pid = (*obstacle)->process;
  }
  call.request.reply(fuse_reply_lock, &given);
  return {};
}

Result<void> set_range_lock(const Call& call, fuse_file_info* info, struct flock* range, int waits) {
  const auto file = open_file_of(call);
  TRY(file);
  if (range->l_type == F_UNLCK) return release_lock(call, **file, *info, lock_in(*range));
  const HeldLock wanted{lock_in(*range), LockOwner{info->lock_owner}, handle_in(info), range->l_pid};
  const Clock::duration brief = (*file)->is_obstacle_closing(wanted.owner, wanted.lock) ? patience_with_close : 0s;
  call.mount.lock_waits.take(call.request, *file, wanted, waits != 0 ? endless_patience : brief);
  if (range->l_type == F_RDLCK) call.mount.lock_waits.note_release(call.inode);
  return {};
}

// As on a local disk, a change of mode lets go first. Otherwise two that share the lock could wait for each other.
Result<void> set_whole_lock(const Call& call, fuse_file_info* info, int operation) {
  const auto file = open_file_of(call);
  TRY(file);
  const Lock lock{LockFamily::flock, (operation & LOCK_SH) != 0 ? LockMode::shared : LockMode::exclusive};
  if ((operation & LOCK_UN) != 0) return release_lock(call, **file, *info, lock);
  const HeldLock wanted{lock, LockOwner{info->lock_owner}, handle_in(info), call.request.caller().pid};
  if (lock.mode == LockMode::exclusive && (*file)->has_shared_lock(wanted.owner, LockFamily::flock)) {
    TRY((*file)->unlock(wanted.handle, wanted.owner, lock));
  }
  call.mount.lock_waits.take(call.request, *file, wanted,
                             (operation & LOCK_NB) != 0 ? patience_with_close : endless_patience);
  return {};
}

}  // namespace pfs::mount
