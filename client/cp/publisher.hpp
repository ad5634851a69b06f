// Makes local files durable and then names them, many to a sync where the file system allows.
#pragma once

#include <list>

#include "draft.hpp"
#include "local_directory.hpp"

namespace pfs::cp {

/// Safe from any thread. The tally hears each outcome.
class Publisher {
 public:
  struct Finished {
    std::shared_ptr<LocalDirectory> directory;  ///< Which the draft borrows.
    Draft draft;
    bool replaces = false;
    std::uint64_t size = 0;
  };

  /// It holds up to `max_files` drafts open.
  Publisher(Tally& tally, std::size_t max_files) : tally_(tally), max_files_(max_files) {}

  void add(Finished file);
  /// Afterwards, all that was added has its name or has failed. Their directories are still to be synced.
  void finish();

 private:
  using Files = std::list<Finished>;

  void publish(Files files);
  /// These take out of `files` the ones that need no further step.
  void sync(Files& files, bool together);
  void link(Files& files, bool together);

  Tally& tally_;
  std::size_t max_files_;
  std::mutex mutex_;
  Files waiting_;
  bmi::Clock::time_point due_;
};

}  // namespace pfs::cp
