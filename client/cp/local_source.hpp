// Reading a file of this host.
#pragma once

#include "local_directory.hpp"

namespace pfs::cp {

/// As Folder::open().
Result<std::unique_ptr<Source>> open_local_file(const LocalDirectory& directory, const Item& file);

}  // namespace pfs::cp
