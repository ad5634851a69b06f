#pragma once

#include "simulation/exposure.hpp"

namespace sim {

/// What the runs have exercised. A change that kept them from it would otherwise go unnoticed.
struct Counts {
  std::size_t short_sends = 0;
  std::size_t groups = 0;
  AccessCounts accesses;
};

/// Plays the run that `seed` stands for, and adds to `counts`. A broken promise ends the process.
void run_scenario(std::uint64_t seed, bool verbose, Counts& counts);

}  // namespace sim
