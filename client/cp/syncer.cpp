#include "syncer.hpp"

#include <unistd.h>

#include "local_io.hpp"

namespace pfs::cp {

void Syncer::add(base::Descriptor file, const FileSystem& file_system, ShownPath shown) {
  if (!file_system.is_native()) return sync({std::move(file), std::move(shown)}, false);
  const std::scoped_lock lock(mutex_);
  Unsynced& unsynced = unsynced_[file_system.device()];
  if (unsynced.files.size() == most_synced_singly) {
    unsynced.is_all = true;
  } else {
    unsynced.files.push_back({std::move(file), std::move(shown)});
  }
}

void Syncer::add_all_of(const FileSystem& file_system) {
  const std::scoped_lock lock(mutex_);
  if (file_system.is_native()) {
    unsynced_[file_system.device()].is_all = true;
  } else {
    must_sync_host_ = true;
  }
}

bool Syncer::covers(const FileSystem& file_system) {
  const std::scoped_lock lock(mutex_);
  const auto found = unsynced_.find(file_system.device());
  return found != unsynced_.end() && found->second.is_all;
}

void Syncer::finish() {
  const std::scoped_lock lock(mutex_);
  for (auto& [device, unsynced] : unsynced_) {
    if (unsynced.files.empty()) continue;
    if (unsynced.is_all) unsynced.files.resize(1);
    for (const File& file : unsynced.files) sync(file, unsynced.is_all);
    unsynced = {};
  }
  if (must_sync_host_.exchange(false)) ::sync();
}

void Syncer::sync(const File& file, bool is_all) {
  const int descriptor = file.descriptor.get();
  if (is_all ? syncfs(descriptor) == 0 : sync_file(descriptor)) return;
  if (errno == EBADF) {
    must_sync_host_ = true;  // A directory that we may write to but not read has no descriptor that syncs.
  } else {
    tally_.fail(local_error("sync", file.shown));
  }
}

}  // namespace pfs::cp
