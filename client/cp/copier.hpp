// Walks the sources, and copies what it finds.
#pragma once

#include "plan.hpp"

namespace pfs::cp {

/// Goes on past what fails. Some outcomes reach `tally` only with Sides::finish().
void copy_all(Plan plan, const Rules& rules, Sides& sides, Tally& tally);

}  // namespace pfs::cp
