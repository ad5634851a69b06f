// Clients that each stream to a bmi-perf listener and back, and then stay connected and idle.
//
//   crowd ADDRESS COUNT
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include "perf_make_run.hpp"
#include "support/must.hpp"

namespace {

using test::must;

void stream(bmi::Context& context, bmi::PeerId peer, bool reverse) {
  const perf::Request request{.reverse = reverse, .size = 16384, .window = 8, .iterations = 8};
  const bmi::Tag number{reverse ? 1U : 2U};
  std::vector<std::byte> memory(request.memory_bytes());
  const auto run = perf::make_run(context, {.peer = peer, .number = number, .request = request, .memory = memory});
  must(context.post_unexpected(peer, number, std::as_bytes(std::span(&request, 1)), {.user = ~0ULL}));
  std::array<bmi::Completion, 16> done;
  for (run->advance(); !run->is_over(); run->advance()) {
    for (const auto& completion : std::span(done).first(context.wait(done, std::chrono::seconds(1)))) {
      if (perf::Run::slot_of(completion) == 0) run->on_completion(completion);
    }
  }
  if (run->error()) throw std::runtime_error(run->error()->message);
  (void)context.arm();  // Acknowledges all.
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  std::vector<bmi::Context> clients;
  while (clients.size() < std::stoul(words.at(1))) {
    bmi::Context& client = clients.emplace_back(must(bmi::Context::open({.methods = {"tcp"}})));
    for (const bool reverse : {false, true}) stream(client, must(client.lookup(words.at(0))), reverse);
  }
  fmt::print("ready {}\n", clients.size());
  (void)std::fflush(stdout);
  pause();
} catch (const std::exception& error) {
  std::fprintf(stderr, "crowd: %s\n", error.what());
  return 1;
}
