#include "open_files.hpp"

#include <base/fail.hpp>

namespace pfs::mount {

Result<OpenFiles::Added> OpenFiles::add(File opened, Access access, Instant asked) {
  const FileId id = opened.last_stat().id;
  std::unique_lock lock(mutex_);
  auto found = files_.find(id);
  if (found == files_.end()) {
    TRY(check_room());
    auto anchor = opened.duplicate();
    TRY(anchor);
    found = files_.emplace(id, Shared{std::make_shared<OpenFile>(*std::move(anchor), cache_, holdings_, log_)}).first;
  }
  const HandleId handle{++last_handle_};
  handles_.emplace(handle, id);
  ++found->second.handles;
  const OpenFilePtr file = found->second.file;
  lock.unlock();
  // A write may have been committed and closed meanwhile.
  access.will_read = access.will_read && !cache_.has_changed_since(id, asked);
  const bool may_keep_pages = file->add_handle(handle, std::move(opened), access);
  if (access.will_read) note_use(id);
  return Added{handle, may_keep_pages};
}

// The file stays listed until its commit has ended, so that a look at it waits for that.
void OpenFiles::remove(HandleId handle) {
  std::unique_lock lock(mutex_);
  const auto node = handles_.extract(handle);
  if (node.empty()) return;
  const FileId id = node.mapped();
  const OpenFilePtr file = files_.at(id).file;
  lock.unlock();
  file->remove_handle(handle);
  lock.lock();
  if (--files_.at(id).handles > 0) return;
  files_.erase(id);
  used_.erase(id);
  lock.unlock();
}

OpenFilePtr OpenFiles::find(FileId file) {
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(file);
  return found != files_.end() ? found->second.file : nullptr;
}

void OpenFiles::note_use(FileId file) {
  const std::scoped_lock lock(mutex_);
  used_.insert(file);
}

void OpenFiles::tend() {
  std::unique_lock lock(mutex_);
  const std::set<FileId> used = std::exchange(used_, {});
  lock.unlock();
  for (const FileId id : used) {
    if (const OpenFilePtr file = find(id); file && file->tend(Clock::now())) note_use(id);
  }
}

void OpenFiles::commit_all() {
  std::unique_lock lock(mutex_);
  const auto files = files_;
  lock.unlock();
  for (const auto& [id, shared] : files) shared.file->commit();
}

}  // namespace pfs::mount
