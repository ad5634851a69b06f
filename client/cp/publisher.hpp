// Makes local files durable and then names them, many to a sync.
#pragma once

#include <map>

#include "draft.hpp"
#include "folder.hpp"
#include "tally.hpp"

namespace pfs::cp {

/// Safe from any thread. The tally hears each outcome.
class Publisher {
 public:
  struct Finished {
    FolderPtr folder;  ///< Which the draft borrows.
    Draft draft;
    std::uint64_t device;
    std::uint64_t size;
  };

  /// It holds up to `max_files` drafts open.
  Publisher(Tally& tally, std::size_t max_files) : tally_(tally), max_files_(max_files) {}

  void add(Finished file);
  /// Takes over a directory whose names or attributes have changed, to sync it.
  void add_directory(base::Descriptor directory, std::uint64_t device, std::string shown);
  /// Afterwards, all that was added is durable or has failed.
  void finish();

 private:
  struct Directory {
    base::Descriptor descriptor;
    std::string shown;
  };

  /// What is to be synced on one file system.
  struct Unsynced {
    std::vector<Directory> directories;
    bool has_more = false;
  };

  void publish_waiting();
  void publish(Finished& file, std::map<std::uint64_t, int>* synced);

  Tally& tally_;
  std::size_t max_files_;
  std::mutex mutex_;
  std::vector<Finished> waiting_;
  bmi::Clock::time_point due_;
  std::mutex directories_mutex_;
  std::map<std::uint64_t, Unsynced> unsynced_;
};

}  // namespace pfs::cp
