// Who on this host has which locks on one file. The keeper knows only their sum.
#pragma once

#include <pfs/lock.hpp>

namespace pfs::mount {

/// Numbers an open file or directory, as the kernel names it in its requests.
enum class HandleId : std::uint64_t { none };

/// A process for POSIX locks, and an open file for the others. The kernel numbers them.
enum class LockOwner : std::uint64_t {};

struct HeldLock {
  Lock lock;
  LockOwner owner{};
  HandleId handle{};  ///< That which it was taken through.
  std::int32_t process = 0;
};

class LockTable {
 public:
  [[nodiscard]] bool is_empty() const { return locks_.empty(); }
  [[nodiscard]] std::size_t size() const { return locks_.size(); }
  /// A lock of another owner that excludes `wanted`.
  [[nodiscard]] std::optional<HeldLock> find_obstacle(LockOwner owner, const Lock& wanted) const;
  /// Whether `owner` has any lock that overlaps `range`.
  [[nodiscard]] bool has(LockOwner owner, const Lock& range, std::optional<LockMode> mode = std::nullopt) const;
  /// The fewest locks that exclude just what these do, in order.
  [[nodiscard]] std::vector<Lock> sum() const;

  /// It replaces whatever its owner has in its range, and joins its like on either side.
  void add(HeldLock added);
  /// The mode of `range` does not matter. These two say whether anything has gone.
  bool remove(LockOwner owner, const Lock& range);
  bool remove(HandleId handle);

 private:
  std::vector<HeldLock> locks_;
};

}  // namespace pfs::mount
