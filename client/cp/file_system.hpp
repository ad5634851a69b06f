// What a local file system can be trusted to do.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "folder.hpp"

namespace pfs::cp {

/// Of a type that is not known, nothing is assumed. Safe from any thread.
class FileSystem {
 public:
  enum class UnnamedFiles : std::uint8_t { untried, usable, unusable };

  /// `directory` is any directory on it.
  FileSystem(int directory, std::uint64_t device);

  [[nodiscard]] std::uint64_t device() const { return device_; }
  /// ext4, XFS, btrfs or tmpfs. One syncfs makes all their files durable, and a close never reports a lost write.
  [[nodiscard]] bool is_native() const;
  /// As statfs gives it.
  [[nodiscard]] std::uint32_t type() const { return type_; }
  /// Whether a file keeps its inode number while nobody has it open.
  [[nodiscard]] bool has_stable_ids() const;
  [[nodiscard]] TimeMatch match_time(Time wanted, const Item& copy) const;
  [[nodiscard]] bool has_measured_time_step() const { return time_step_ns_ != 0; }
  /// Gives the file `scratch` a time, to see what is kept of it. That settles most of match_time()'s doubts.
  void measure_time_step(int scratch);

  /// From now on, no draft in any of its directories takes this name, and nothing under it counts as abandoned.
  void keep_from_drafts(std::string_view name);
  [[nodiscard]] bool is_kept_from_drafts(std::string_view name) const;

  /// Whether a file can be made with no name, and be given one later.
  std::atomic<UnnamedFiles> unnamed_files = UnnamedFiles::untried;

 private:
  std::uint64_t device_;
  std::uint32_t type_ = 0;
  std::atomic<std::int64_t> time_step_ns_ = 0;
  std::atomic<bool> rounds_up_ = false;
  mutable std::mutex mutex_;
  NameSet kept_from_drafts_;
};

class FileSystems {
 public:
  /// The one that holds `directory`. It lasts as long as this object.
  FileSystem& of(int directory, std::uint64_t device) {
    const std::scoped_lock lock(mutex_);
    return known_.try_emplace(device, directory, device).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, FileSystem> known_;
};

}  // namespace pfs::cp
