// One mounted file system: all that its calls share.
#pragma once

#include "directory_reader.hpp"
#include "lock_waits.hpp"
#include "new_directories.hpp"
#include "retries.hpp"
#include "status.hpp"

namespace pfs::mount {

/// What the errors whose sense depends on the call become, and what ESTALE then refuses.
struct Errnos {
  int not_found = ESTALE;
  int limit = EFBIG;
  Refused call = Refused::other;
};

/// Safe from any thread.
class Mount {
 public:
  struct OpenDirectory {
    OpenDirectory(FileId directory, std::atomic<std::size_t>& all_bytes) : reader(directory, all_bytes) {}

    std::mutex mutex;
    DirectoryReader reader;
  };

  /// Borrows `client` and `session`.
  Mount(Client& client, fuse_session& session);
  Mount(const Mount&) = delete;
  Mount& operator=(const Mount&) = delete;

  /// Answers with the errno value for `error`. It logs those that the program could not make sense of.
  void refuse(Request& request, FileId inode, const Error& error, Errnos errnos);
  /// Has the kernel ask for them before it next relies on them.
  void drop_attributes(FileId inode);
  /// Does that if the kernel may have kept older ones than it was last given.
  void settle_attributes(FileId inode);
  /// How the inode stands, with all that this host has written to it. `asked` is set as InodeCache wants it.
  Result<Entry> stat(FileId inode, Instant& asked);
  /// Whether `entry` lacks something that this host has written. If not, its readers hear of it.
  [[nodiscard]] bool lacks_writes(const Entry& entry, Instant asked);
  /// This host's own change has left the inode so.
  void note_changed(const Entry& entry, Pages pages = Pages::follow_time);
  [[nodiscard]] Opening opening(FileId file, bool will_read);

  HandleId add_directory(FileId directory);
  [[nodiscard]] std::shared_ptr<OpenDirectory> find_directory(HandleId handle);
  void remove_directory(HandleId handle);

  bmi::LogSink log;
  Inodes inodes;
  InodeCache cache;
  NewDirectories new_directories;
  Requests requests;
  Retries retries;
  OpenFiles files{cache, log};
  LockWaits lock_waits;

 private:
  void note_status(const OpenFilePtr& file, const Entry& entry, Pages pages = Pages::follow_time);

  fuse_session& session_;
  std::atomic<Instant> next_log_{};
  std::atomic<std::size_t> listing_bytes_ = 0;
  std::mutex settling_;
  std::mutex directories_mutex_;
  std::uint64_t last_directory_ = 0;
  std::unordered_map<HandleId, std::shared_ptr<OpenDirectory>> directories_;
  std::jthread watcher_;  ///< It never waits for a server.
  std::jthread tender_;
};

}  // namespace pfs::mount
