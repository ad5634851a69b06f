// The directories that this host has lately made, and the names that it has put in them. The kernel looks a name up
// before it makes it, and while the keeper has delegated the directory, that needs no request.
#pragma once

#include <bitset>
#include <map>

#include "inode_cache.hpp"

namespace pfs::mount {

/// Safe from any thread.
class NewDirectories {
 public:
  void note_made(FileId directory);
  /// Comes before the request that may add the name.
  void expect(FileId directory, std::string_view name);
  /// The request that was sent at `asked` has brought a delegation.
  void note_delegation(FileId directory, Instant asked);
  [[nodiscard]] bool surely_lacks(FileId directory, std::string_view name, Instant now);

 private:
  static constexpr std::size_t filter_bits = std::size_t{1} << 22U;

  std::mutex mutex_;
  std::map<FileId, Instant> delegated_until_;
  std::bitset<filter_bits> names_;  ///< By their hashes. One that is taken for another is merely asked for.
  std::size_t name_count_ = 0;
};

}  // namespace pfs::mount
