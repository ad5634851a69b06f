// The locks on files, within one transaction. They are records, so a keeper that restarts has them at once, and an edit
// is checked against them in its own commit.
#pragma once

#include <protocol/envelope.hpp>
#include <server/metadata/stored.hpp>

namespace pfs::server {

/// A holder that its session no longer keeps stands in nobody's way. Its row goes when another takes its place, or in a
/// sweep. Until then it may come back, as nothing has been done against its locks.
class Locks {
 public:
  /// As Leases::keeps().
  using IsKept = std::function<bool(protocol::SessionId, protocol::HeldId, protocol::Serial)>;

  Locks(Records& records, IsKept is_kept) : records_(records), is_kept_(std::move(is_kept)) {}

  /// Errc::ok if `holder` is none, or still has the locks that it last set.
  Errc check(FileId file, protocol::HeldId holder);
  /// The first lock of another holder that excludes any of `wanted`.
  stored::Loaded<Lock> find_obstacle(FileId file, protocol::HeldId holder, std::span<const Lock> wanted);
  /// Makes `wanted` all the locks of `holder`, unless another's stand in the way.
  Errc set(FileId file, protocol::HeldId holder, std::span<const Lock> wanted, protocol::RequestId request);
  /// Drops those that are not kept, among some rows from `cursor` on. Gives the cursor of the rest, or "".
  std::string sweep(std::string_view cursor);

 private:
  struct Survey {
    stored::Loaded<Lock> obstacle;
    std::size_t others = 0;
    std::vector<std::string> abandoned;  ///< The keys of rows that would be obstacles if they were kept.
  };

  Survey survey(FileId file, protocol::HeldId holder, std::span<const Lock> wanted);

  Records& records_;
  IsKept is_kept_;
};

}  // namespace pfs::server
