// Runs real clients and servers over model disks and a seeded, faulty network, with a fake clock.
#include <malloc.h>
#include <unistd.h>

#include <base/program.hpp>
#include <csignal>

#include "scenario.hpp"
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

int main(int argc, char** argv) {
  base::Program program("pfs-simulation", "pfs-simulation [--first SEED] [--seeds N]",
                        "  pfs-simulation --seeds 300\n  pfs-simulation --first 17 -v    # every event of one run");
  std::uint64_t first = 1;
  std::uint64_t seeds = 1;
  program.add_options()("first", boost::program_options::value(&first), "the first seed")(
      "seeds", boost::program_options::value(&seeds), "how many to run");
  return program.run([&] {
    if (const auto done = program.parse(argc, argv)) return *done;
    // Reusing warm pages halves the time of a run.
    mallopt(M_MMAP_THRESHOLD, 32 * sim::mib);
    mallopt(M_TRIM_THRESHOLD, 256 * sim::mib);
    for (const int number : {SIGABRT, SIGSEGV, SIGALRM}) std::signal(number, print_replay_line);
    sim::Counts counts;
    for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
      replay_line = fmt::format("Seed {0} failed. To replay it: pfs-simulation --first {0} -v\n", seed);
      alarm(120);
      sim::run_file_system(seed, program.verbosity() > 0, counts);
    }
    fmt::print("{} seeds\n", seeds);
    for (std::size_t index = 0; index < counts.of.size(); ++index) {
      fmt::print("{:10} {}\n", counts.of.at(index), sim::seen_names.at(index));
    }
    replay_line.clear();
    sim::require(std::ranges::min(counts.of) >= seeds / 300, "some of those are too few");
    return base::Exit::success;
  });
}
