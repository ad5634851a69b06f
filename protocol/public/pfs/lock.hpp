// Advisory locks on a file, which hold across clients.
#pragma once

#include <pfs/entry.hpp>

namespace pfs {

/// Of one holder on one file.
inline constexpr std::size_t max_locks = 4096;
inline constexpr std::size_t max_lock_holders = 16384;

/// Locks of different families never meet, as on Linux.
enum class LockFamily : std::uint8_t { fcntl, flock };
enum class LockMode : std::uint8_t { shared, exclusive };

struct Lock {
  LockFamily family = LockFamily::fcntl;
  LockMode mode = LockMode::exclusive;
  std::uint64_t start = 0;
  std::uint64_t end = max_file_bytes + 1;  ///< After its last byte.

  [[nodiscard]] constexpr bool overlaps(const Lock& other) const {
    return family == other.family && start < other.end && other.start < end;
  }
  /// Whether two holders cannot have both.
  [[nodiscard]] constexpr bool excludes(const Lock& other) const {
    return overlaps(other) && (mode == LockMode::exclusive || other.mode == LockMode::exclusive);
  }

  friend auto operator<=>(const Lock&, const Lock&) = default;
};

}  // namespace pfs
