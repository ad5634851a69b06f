// Several threads writing one local file. Ordinary writes would take turns at the file's lock, so these go straight to
// the disk or, on tmpfs, through a mapping.
#pragma once

#include "file_system.hpp"
#include "shown_path.hpp"

namespace pfs::cp {

/// An empty file with no name, which is open for reading and writing.
struct PartsTarget {
  int file;
  const FileSystem& file_system;
  const ShownPath& shown;
};

/// Copies the start of `source`, and gives how many bytes that was: nearly all or, where it would gain nothing, 0.
Result<std::uint64_t> write_in_parts(const PartsTarget& target, Reader& source, std::size_t threads,
                                     const Step& progress);

}  // namespace pfs::cp
