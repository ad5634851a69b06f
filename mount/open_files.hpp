// The files that are open on this host, by their handles and by their ids.
#pragma once

#include <set>

#include "open_file.hpp"

namespace pfs::mount {

using OpenFilePtr = std::shared_ptr<OpenFile>;

/// Safe from any thread.
class OpenFiles {
 public:
  struct Added {
    HandleId handle;
    bool may_keep_pages;
  };

  /// Borrows both.
  OpenFiles(InodeCache& cache, const bmi::LogSink& log) : cache_(cache), log_(log) {}

  /// `asked` came before the request that opened it.
  Result<Added> add(File opened, Access access, Instant asked);
  Result<void> check_room() const { return holdings_.check_room(); }
  void remove(HandleId handle);
  /// Null if it is not open.
  [[nodiscard]] OpenFilePtr find(FileId file);
  /// It may hold writes or readers now.
  void note_use(FileId file);
  /// Tends those that may, and waits for their commits.
  void tend();
  void commit_all();

 private:
  struct Shared {
    OpenFilePtr file;
    std::size_t handles = 0;
  };

  InodeCache& cache_;
  const bmi::LogSink& log_;
  Holdings holdings_;
  std::mutex mutex_;
  std::uint64_t last_handle_ = 0;
  std::unordered_map<FileId, Shared> files_;
  std::unordered_map<HandleId, FileId> handles_;
  std::set<FileId> used_;
};

}  // namespace pfs::mount
