#include "simulation/seeds.hpp"

#include <malloc.h>
#include <unistd.h>

#include <base/program.hpp>
#include <csignal>

#include "simulation/world.hpp"

namespace {

// Made in advance, so that a signal handler can print it.
std::string replay_line;

void print_replay_line(int /*signal*/) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, replay_line.data(), replay_line.size());
  _exit(1);
}

}  // namespace

void sim::report_violation(const std::string& what) {
  std::fflush(stdout);
  fmt::print(stderr, "{}\n", what);
  std::abort();
}

int sim::run_seeds(const Simulation& simulation, int argc, char** argv) {
  const std::string name(simulation.name);
  const std::string usage = name + " [--first SEED] [--seeds N]";
  const std::string examples = fmt::format("  {0} --seeds 2000\n  {0} --first 17 -v    # every event of one run", name);
  base::Program program(name, usage, examples);
  std::uint64_t first = 1;
  std::uint64_t seeds = 1;
  program.add_options()("first", boost::program_options::value(&first), "the first seed")(
      "seeds", boost::program_options::value(&seeds), "how many to run");
  return program.run([&] {
    if (const auto done = program.parse(argc, argv)) return *done;
    // Reusing warm pages halves the time of a run.
    mallopt(M_MMAP_THRESHOLD, 32 * mib);
    mallopt(M_TRIM_THRESHOLD, 256 * mib);
    for (const int number : {SIGABRT, SIGSEGV, SIGALRM}) std::signal(number, print_replay_line);
    for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
      replay_line = fmt::format("Seed {0} failed. To replay it: {1} --first {0} -v\n", seed, name);
      alarm(120);
      simulation.run(seed, program.verbosity() > 0);
    }
    replay_line.clear();
    simulation.conclude(seeds);
    return base::Exit::success;
  });
}
