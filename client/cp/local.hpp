// This host's files as one side of a copy.
#pragma once

#include "publisher.hpp"

namespace pfs::cp {

struct LocalSide {
  /// Where typed paths start. Its folders must end before this object does.
  FolderPtr working_folder();

  Tally& tally;
  Publisher publisher;
  bool force = false;  ///< Whether a file that may not be written to is replaced all the same.
  bool syncs_what_it_finds = false;
};

}  // namespace pfs::cp
