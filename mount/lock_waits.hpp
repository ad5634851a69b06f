// Requests for locks that cannot be answered at once. They take no thread each, so any number of programs may wait.
#pragma once

#include <thread>

#include "open_files.hpp"
#include "request.hpp"

namespace pfs::mount {

/// Safe from any thread.
class LockWaits {
 public:
  /// Has the kernel drop a file's pages and attributes. It waits for reads of that file, so no worker may call it.
  using DropPages = std::function<void(FileId)>;
  /// Answers with the errno value for an error, and logs it if need be.
  using Refuse = std::function<void(Request&, FileId, const Error&)>;

  LockWaits(DropPages drop_pages, Refuse refuse);

  /// Answers `request` once it has the lock and the kernel's pages are current, or with EAGAIN after `patience`.
  void take(Request& request, const OpenFilePtr& file, const HeldLock& wanted, Clock::duration patience);
  /// For a change that the kernel cannot notice by itself.
  void drop_pages_soon(const OpenFilePtr& file);
  /// A lock on this host has gone.
  void note_release(FileId file);
  /// Those that are left fail. It may wait for reads, so it comes while those are still served.
  void stop();

 private:
  struct Wait {
    std::unique_ptr<Request> request;  ///< None if only the pages are to go.
    OpenFilePtr file;
    HeldLock wanted;
    Instant ends;
    bool has_lock = false;
    Clock::duration pause{};
  };

  void run(const std::stop_token& stop);
  /// True if it has been answered.
  bool attend(Wait& wait);

  DropPages drop_pages_;
  Refuse refuse_;
  std::mutex mutex_;
  std::condition_variable_any has_news_;
  std::multimap<Instant, Wait> waits_;  ///< By the time of their next try.
  std::uint64_t news_ = 0;
  std::vector<FileId> attended_;  ///< One thread at a time is on a file, so a file that stalls holds up no other.
  std::vector<std::jthread> threads_;
};

}  // namespace pfs::mount
