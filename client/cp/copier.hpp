// Takes each of a run's sources to its destination.
#pragma once

#include "plan.hpp"

namespace pfs::cp {

/// Goes on past what fails. Some outcomes reach `tally` only with Sides::finish(), once the plan has ended.
void copy_all(const Plan& plan, const Rules& rules, Sides& sides, Tally& tally);

}  // namespace pfs::cp
