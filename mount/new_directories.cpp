#include "new_directories.hpp"

namespace pfs::mount {
namespace {

constexpr std::size_t max_new_directories = 1024;

std::size_t hash_of(FileId directory, std::string_view name) {
  return std::hash<std::string_view>()(name) + static_cast<std::size_t>(directory);
}

}  // namespace

void NewDirectories::note_made(FileId directory) {
  const std::scoped_lock lock(mutex_);
  if (name_count_ > filter_bits / 16) {
    delegated_until_.clear();
    names_.reset();
    name_count_ = 0;
  }
  if (delegated_until_.size() == max_new_directories) delegated_until_.erase(delegated_until_.begin());
  delegated_until_.emplace(directory, Instant{});
}

void NewDirectories::expect(FileId directory, std::string_view name) {
  const std::scoped_lock lock(mutex_);
  names_.set(hash_of(directory, name) % filter_bits);
  ++name_count_;
}

void NewDirectories::note_delegation(FileId directory, Instant asked) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = delegated_until_.find(directory); found != delegated_until_.end()) {
    found->second = asked + delegation_time;
  }
}

bool NewDirectories::surely_lacks(FileId directory, std::string_view name, Instant now) {
  const std::scoped_lock lock(mutex_);
  const auto found = delegated_until_.find(directory);
  return found != delegated_until_.end() && now < found->second && !names_.test(hash_of(directory, name) % filter_bits);
}

}  // namespace pfs::mount
