// Makes durable what has no sync of its own: local directories, and files that were already there.
#pragma once

#include <base/descriptor.hpp>

#include "file_system.hpp"
#include "shown_path.hpp"
#include "tally.hpp"

namespace pfs::cp {

/// Syncing a whole file system waits for other programs' data too, so this many things are synced one by one.
inline constexpr std::size_t most_synced_singly = 8;

/// Where one syncfs can do for all, it waits for finish(). Safe from any thread. The tally hears of what fails.
class Syncer {
 public:
  explicit Syncer(Tally& tally) : tally_(tally) {}

  void add(base::Descriptor file, const FileSystem& file_system, ShownPath shown);
  /// For a file that cannot be opened. Its directory must be added afterwards.
  void add_all_of(const FileSystem& file_system);
  /// Whether all of it will be synced, so that its files need not be added.
  [[nodiscard]] bool covers(const FileSystem& file_system);
  /// Afterwards, all that was added is durable or has failed.
  void finish();

 private:
  struct File {
    base::Descriptor descriptor;
    ShownPath shown;
  };

  /// What is to be synced on one file system.
  struct Unsynced {
    std::vector<File> files;
    bool is_all = false;
  };

  void sync(const File& file, bool is_all);

  Tally& tally_;
  std::mutex mutex_;
  std::map<std::uint64_t, Unsynced> unsynced_;
  std::atomic<bool> must_sync_host_ = false;
};

}  // namespace pfs::cp
