// A run in which clients compete under faults, for a lock or for the names in fresh directories.
#pragma once

#include "stage.hpp"

namespace sim {

/// For a thread of the director.
void run_contention(Stage& stage);

}  // namespace sim
