// Whether the disk takes writes. Once one has failed, for another reason than lack of room, it has to prove itself.
#pragma once

#include <rpc/runtime.hpp>
#include <server/data/disk.hpp>

namespace pfs::server {

/// Safe from any thread.
class DiskHealth {
 public:
  DiskHealth(Disk& disk, rpc::Runtime& runtime) : disk_(disk), runtime_(runtime) {}

  /// Gives `outcome` back.
  Result<void> note(Result<void> outcome);
  /// Empty, or how the disk has failed. A while after that, this tries a write.
  std::string trouble();

 private:
  Result<void> probe();

  Disk& disk_;
  rpc::Runtime& runtime_;
  std::mutex mutex_;
  std::string trouble_;
  rpc::Instant probe_at_{};
};

}  // namespace pfs::server
