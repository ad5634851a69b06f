// This host's files as one side of a copy.
#pragma once

#include "publisher.hpp"

namespace pfs::cp {

struct LocalSide {
  LocalSide(Tally& heard_by, std::size_t max_drafts)
      : tally(heard_by), syncer(heard_by), publisher(heard_by, max_drafts) {}

  /// Where typed paths start. Its folders must end before this object does.
  FolderPtr working_folder();

  Tally& tally;
  FileSystems file_systems;
  Syncer syncer;
  Publisher publisher;
  bool force = false;  ///< Whether a file that may not be written to is replaced all the same.
  bool dry_run = false;
  bool finds_extended = false;  ///< Whether an item tells if it has extended attributes, which takes a system call.
  std::uint32_t umask = 0;
};

}  // namespace pfs::cp
