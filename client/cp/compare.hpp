// Proof by reading that two files are equal.
#pragma once

#include "folder.hpp"

namespace pfs::cp {

/// Reads both up to their first difference. A hole equals zeros, and two holes are passed in one step.
Result<bool> have_same_bytes(Source& one, Source& other, const Step& progress);

}  // namespace pfs::cp
