// Runs real clients and servers over model disks and a seeded, faulty network, with a fake clock.
#include "scenario.hpp"
#include "simulation/seeds.hpp"
#include "simulation/world.hpp"

int main(int argc, char** argv) {
  sim::Counts counts;
  const auto run = [&](std::uint64_t seed, bool is_traced) { sim::run_file_system(seed, is_traced, counts); };
  const auto conclude = [&](std::uint64_t seeds) {
    fmt::print("{} seeds\n", seeds);
    for (std::size_t index = 0; index < counts.of.size(); ++index) {
      fmt::print("{:10} {}\n", counts.of.at(index), sim::seen_names.at(index));
    }
    sim::require(std::ranges::min(counts.of) >= seeds / 300, "some of those are too few");
  };
  return sim::run_seeds({"pfs-simulation", run, conclude}, argc, argv);
}
