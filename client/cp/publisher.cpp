#include "publisher.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace pfs::cp {
namespace {

/// So that a run which is killed has lost little.
constexpr std::chrono::seconds longest_unpublished{2};
constexpr std::uint64_t worth_a_sync_bytes = std::uint64_t{64} << 20U;

}  // namespace

void Publisher::add(Finished file) {
  Files added;
  added.push_back(std::move(file));
  if (!added.back().directory->file_system().is_native()) return publish(std::move(added));

  const std::scoped_lock lock(mutex_);
  const auto now = bmi::Clock::now();
  if (waiting_.empty()) due_ = now + longest_unpublished;
  waiting_.splice(waiting_.end(), added);
  if (waiting_.size() >= max_files_ || now >= due_ || waiting_.back().size >= worth_a_sync_bytes) {
    publish(std::exchange(waiting_, {}));
  }
}

void Publisher::finish() {
  const std::scoped_lock lock(mutex_);
  publish(std::exchange(waiting_, {}));
}

// A file that had no name is synced again once it has its hidden one, and before that replaces anything: btrfs skips
// the fsync of a file with no links, and elsewhere the rename could reach the disk ahead of the link.
void Publisher::publish(Files files) {
  const bool together = files.size() > most_synced_singly;
  sync(files, together);
  Files unnamed;
  for (auto next = files.begin(); next != files.end();) {
    const auto file = next++;
    if (file->draft.is_unnamed()) unnamed.splice(unnamed.end(), files, file);
  }
  link(unnamed, together);
  sync(unnamed, together);
  files.splice(files.end(), unnamed);
  for (Finished& file : files) {
    const auto named = file.directory->put(file.draft.name(), [&] { return file.draft.rename_in_place(); });
    if (named) tally_.count_file(file.size);
    tally_.note(named);
  }
}

void Publisher::sync(Files& files, bool together) {
  std::map<std::uint64_t, bool> is_synced;
  files.remove_if([&](const Finished& file) {
    const int descriptor = file.draft.descriptor();
    const auto [device, is_first] = is_synced.try_emplace(file.directory->file_system().device(), false);
    if (is_first && together) device->second = syncfs(descriptor) == 0;
    // A syncfs that fails does not tell which files it failed, and one that succeeds leaves out an error that an
    // earlier one has reported. So each file is asked for its own.
    const bool is_durable =
        device->second ? sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_AFTER) == 0 : sync_file(descriptor);
    if (!is_durable) tally_.fail(file.directory->error_of("sync", file.draft.name()));
    return !is_durable;
  });
}

void Publisher::link(Files& files, bool together) {
  files.remove_if([&](Finished& file) {
    // A syncfs skips no file, so after one a free name can be taken at once.
    const auto link_in_place = [&] { return file.draft.link_in_place(); };
    if (together && !file.replaces && file.directory->put(file.draft.name(), link_in_place)) {
      tally_.count_file(file.size);
      return true;
    }
    const bool is_linked = file.draft.link_hidden();
    if (!is_linked) tally_.fail(file.directory->error_of("name", file.draft.name()));
    return !is_linked;
  });
}

}  // namespace pfs::cp
