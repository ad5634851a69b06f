#include "uploads.hpp"

namespace pfs::server {
namespace {

/// Past this many, their objects wait for `pfs check --reclaim`.
constexpr std::size_t max_abandoned = 4096;

}  // namespace

void Uploads::add(FileId file, Upload upload) {
  by_owner_[upload.owner].insert(file);
  uploads_.emplace(file, std::move(upload));
}

void Uploads::remove(FileId file) {
  const auto node = uploads_.extract(file);
  if (!node) return;
  const auto files = by_owner_.find(node.mapped().owner);
  files->second.erase(file);
  if (files->second.empty()) by_owner_.erase(files);
}

const Uploads::Upload* Uploads::find(FileId file) const {
  const auto found = uploads_.find(file);
  return found == uploads_.end() ? nullptr : &found->second;
}

std::size_t Uploads::count_of(SessionId owner) const {
  const auto files = by_owner_.find(owner);
  return files == by_owner_.end() ? 0 : files->second.size();
}

std::vector<FileId> Uploads::files_of(SessionId owner) const {
  const auto files = by_owner_.find(owner);
  if (files == by_owner_.end()) return {};
  return {files->second.begin(), files->second.end()};
}

void Uploads::abandon(FileId file) {
  const Upload* const upload = find(file);
  if (upload != nullptr && abandoned_.size() < max_abandoned) abandoned_.push_back({file, upload->servers});
  remove(file);
}

void Uploads::abandon_all_of(SessionId owner) {
  for (const FileId file : files_of(owner)) abandon(file);
  by_owner_.erase(owner);
}

void Uploads::abandon_at(SessionId owner, const Target& target) {
  for (const FileId file : files_of(owner)) {
    const Upload* const upload = find(file);
    if (upload != nullptr && upload->target == target) abandon(file);
  }
}

void Uploads::forget_abandoned(std::size_t count) {
  abandoned_.erase(abandoned_.begin(), abandoned_.begin() + static_cast<std::ptrdiff_t>(count));
}

}  // namespace pfs::server
