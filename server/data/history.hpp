// What this server remembers of the namespace's history: the furthest position that it has heard of in each epoch.
// It removes no data on the word of a namespace that has not been shown to hold all of them.
#pragma once

#include <map>
#include <mutex>
#include <server/data/disk.hpp>

namespace pfs::server {

/// Each position is the name of an empty file, so moving on is one rename, and works on a full disk.
/// Safe from any thread.
class History {
 public:
  explicit History(Disk& disk) : disk_(disk) {}
  /// Reads what earlier processes have noted.
  Result<void> start();

  [[nodiscard]] std::vector<protocol::Position> positions() const;
  /// A new epoch is durable on return. A step within one is left to the disk's own time.
  Result<void> note(protocol::Position reached);
  /// As note(), and forgets the epochs of `confirmed`, unless it has heard of more in them since.
  Result<void> advance(protocol::Position reached, std::span<const protocol::Position> confirmed);
  /// Fails with Errc::stale unless `decided` is in the only epoch that it remembers.
  Result<void> allow_removal(protocol::Position decided);

 private:
  Result<void> note_locked(protocol::Position reached, std::optional<protocol::Position> spent);

  Disk& disk_;
  mutable std::mutex mutex_;
  std::map<protocol::Epoch, std::uint64_t> commits_;
};

}  // namespace pfs::server
