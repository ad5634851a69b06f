// Runs the real core over a seeded, faulty, in-memory network with a fake clock.
#include "simulation/scenario.hpp"
#include "simulation/seeds.hpp"
#include "simulation/world.hpp"

int main(int argc, char** argv) {
  sim::Counts counts;
  const auto run = [&](std::uint64_t seed, bool is_traced) { sim::run_scenario(seed, is_traced, counts); };
  const auto conclude = [&](std::uint64_t seeds) {
    const auto& [whole, denied, broken_off] = counts.accesses;
    fmt::print(
        "{} seeds, {} with a group; {} messages left by the short way; of gets and puts, {} were whole, {} denied and "
        "{} broken off\n",
        seeds, counts.groups, counts.short_sends, whole, denied, broken_off);
    const bool is_covered =
        counts.short_sends > seeds && std::min({counts.groups, whole, denied, broken_off}) > seeds / 20;
    sim::require(seeds < 100 || is_covered, "some of those are too few");
  };
  return sim::run_seeds({"bmi-simulation", run, conclude}, argc, argv);
}
