// The command line of a simulation, which runs seeds and says how to replay the one that fails.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace sim {

struct Simulation {
  std::string_view name;
  std::function<void(std::uint64_t seed, bool is_traced)> run;
  /// Prints what so many seeds have reached, and requires that to be enough.
  std::function<void(std::uint64_t seeds)> conclude;
};

/// Gives the exit status.
int run_seeds(const Simulation& simulation, int argc, char** argv);

}  // namespace sim
