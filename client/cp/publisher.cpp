#include "publisher.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "local_io.hpp"

namespace pfs::cp {
namespace {

/// Syncing a whole file system waits for other programs' data too, so a few things are synced one by one.
constexpr std::size_t most_synced_singly = 8;
/// So that a run which is killed has lost little.
constexpr std::chrono::seconds longest_unpublished{2};
constexpr std::uint64_t worth_a_sync_bytes = std::uint64_t{64} << 20U;

}  // namespace

void Publisher::add(Finished file) {
  const std::scoped_lock lock(mutex_);
  const auto now = bmi::Clock::now();
  if (waiting_.empty()) due_ = now + longest_unpublished;
  waiting_.push_back(std::move(file));
  if (waiting_.size() >= max_files_ || now >= due_ || waiting_.back().size >= worth_a_sync_bytes) publish_waiting();
}

void Publisher::publish_waiting() {
  std::map<std::uint64_t, int> synced;
  for (Finished& file : waiting_) publish(file, waiting_.size() > most_synced_singly ? &synced : nullptr);
  waiting_.clear();
}

// `synced` holds the errno of each file system's sync. One that failed does not tell which files it failed.
void Publisher::publish(Finished& file, std::map<std::uint64_t, int>* synced) {
  const int descriptor = file.draft.descriptor();
  if (synced != nullptr && !synced->contains(file.device)) (*synced)[file.device] = syncfs(descriptor) == 0 ? 0 : errno;
  // syncfs leaves out an error that an earlier one has reported, so each file is asked for its own.
  const bool is_durable = synced != nullptr && synced->at(file.device) == 0
                              ? sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_AFTER) == 0
                              : fsync(descriptor) == 0;
  if (is_durable && file.draft.publish()) return tally_.count_file(file.size);
  const int cause = errno;
  const std::string shown = file.folder->shown(file.draft.name());
  errno = cause;
  tally_.fail(local_error(is_durable ? "name" : "sync", shown));
}

void Publisher::add_directory(base::Descriptor directory, std::uint64_t device, std::string shown) {
  const std::scoped_lock lock(directories_mutex_);
  Unsynced& unsynced = unsynced_[device];
  unsynced.has_more = unsynced.directories.size() == most_synced_singly;
  if (!unsynced.has_more) unsynced.directories.push_back({std::move(directory), std::move(shown)});
}

void Publisher::finish() {
  const std::scoped_lock lock(mutex_);
  publish_waiting();
  for (const auto& [device, unsynced] : std::exchange(unsynced_, {})) {
    for (const auto& [descriptor, shown] : unsynced.directories) {
      const int outcome = unsynced.has_more ? syncfs(descriptor.get()) : fsync(descriptor.get());
      if (outcome != 0 && errno == EBADF) {
        sync();  // A directory that we may write to but not read has no descriptor that syncs.
      } else if (outcome != 0 && errno != EINVAL) {
        tally_.fail(local_error("sync", shown));
      }
      if (unsynced.has_more) break;
    }
  }
}

}  // namespace pfs::cp
