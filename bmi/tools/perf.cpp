// bmi-perf: latency, bandwidth and message rate between two processes.
#include "perf.hpp"

#include <base/fail.hpp>
#include <base/text.hpp>

namespace {

namespace po = boost::program_options;

struct Arguments {
  std::string listen;
  std::string threads;
  std::string test = "lat";
  std::string size;
  std::string window = "64";
  std::string iterations;
  std::string seed = "0";
  bool reverse = false;
  bool verify = false;
  bool json = false;
};

bmi::Result<std::uint64_t> parse_count(std::string_view option, const std::string& text) {
  if (const auto count = base::whole_number<std::uint64_t>(text)) return *count;
  return base::fail(bmi::Errc::invalid_argument, "{} takes a whole number, not \"{}\"", option, text);
}

bmi::Result<perf::Pattern> parse_test(const std::string& test) {
  if (test == "lat") return perf::Pattern::ping_pong;
  if (test == "bw" || test == "rate") return perf::Pattern::stream;
  if (test == "get") return perf::Pattern::get;
  if (test == "put") return perf::Pattern::put;
  return base::fail(bmi::Errc::invalid_argument, "--test takes lat, bw, rate, get or put, not \"{}\"", test);
}

bmi::Result<std::size_t> parse_threads(const Arguments& given) {
  if (given.threads.empty()) return 1;
  if (given.listen.empty()) return bmi::Error{bmi::Errc::invalid_argument, "--threads goes with --listen"};
  const auto threads = parse_count("--threads", given.threads);
  TRY(threads);
  if (*threads < 1 || *threads > bmi::max_group_contexts) {
    return base::fail(bmi::Errc::invalid_argument, "--threads goes from 1 to {}", bmi::max_group_contexts);
  }
  return *threads;
}

bmi::Result<perf::Plan> make_plan(const Arguments& given) {
  const auto pattern = parse_test(given.test);
  TRY(pattern);
  const auto size = given.size.empty() ? 0 : base::parse_size(given.size);
  const auto window = parse_count("--window", given.window);
  const auto iterations = given.iterations.empty() ? 1 : parse_count("--iterations", given.iterations);
  const auto seed = parse_count("--seed", given.seed);
  for (const auto* value : {&size, &window, &iterations, &seed}) TRY(*value);
  perf::Plan plan{.test = given.test,
                  .request = {.pattern = *pattern,
                              .reverse = given.reverse,
                              .verify = given.verify,
                              .size = *size,
                              .window = *window,
                              .iterations = *iterations,
                              .seed = *seed},
                  .json = given.json};
  TRY(plan.request.check());
  if (!given.size.empty()) plan.size = *size;
  if (!given.iterations.empty()) plan.iterations = *iterations;
  return plan;
}

base::Exit run_program(const base::Program& program, const Arguments& given) {
  std::string addresses;
  for (const auto& operand : program.operands()) addresses += (addresses.empty() ? "" : ",") + operand;
  if (addresses.empty() == given.listen.empty())
    return program.misuse("give either --listen or the addresses of a listener");
  const auto plan = make_plan(given);
  if (!plan) return program.misuse(plan.error().message);
  const auto threads = parse_threads(given);
  if (!threads) return program.misuse(threads.error().message);
  auto contexts = bmi::Context::open_group({.listen = given.listen, .log = program.log_sink()}, *threads);
  if (!contexts) return program.report(contexts.error());
  if (addresses.empty()) return perf::serve(program, *contexts);
  const auto outcome = perf::measure(contexts->front(), addresses, *plan);
  return outcome ? base::Exit::success : program.report(outcome.error());
}

}  // namespace

int main(int argc, char** argv) {
  base::Program program(
      "bmi-perf",
      "Usage: bmi-perf --listen ADDRESSES [--threads N]\n"
      "       bmi-perf ADDRESSES --test lat|bw|rate|get|put [OPTION...]\n\n"
      "Measures libbmi between two processes. It obeys BMI_METHODS, BMI_DEVICES, BMI_SECRET_FILE and\n"
      "the other BMI_ variables. Peers on one host move to shm unless BMI_METHODS leaves it out.\n"
      "A listener serves any number of clients at once, each on one of its threads. Under -v it says\n"
      "at the end what each thread has served. With get and put, each operation counts as a message.\n"
      "--json gives test, size, iterations, bytes, latency_us (mean, one way), p50_us, p99_us, mb_per_s,\n"
      "messages_per_s, cpu_s, and rails with the method, device and bytes of each.",
      "  bmi-perf --listen 'ib://*:3335,tcp://*:3334'\n"
      "  bmi-perf ib://node1:3335 --test lat\n"
      "  bmi-perf ib://node1:3335 --test get --size 1MiB --reverse\n"
      "  BMI_METHODS=tcp bmi-perf tcp://node1:3334 --test bw --size 1MiB --json");
  return program.run([&] {
    Arguments given;
    const auto text = [](std::string& into, const char* name) { return po::value(&into)->value_name(name); };
    auto add = program.add_options();
    add("listen", text(given.listen, "ADDRESSES"), "serve runs until stopped");
    add("threads", text(given.threads, "N"), "with --listen, serve on N threads; 1 by default");
    add("test", text(given.test, "TEST"),
        "lat: a ping-pong (the default); bw, rate: a stream; get, put: a stream of reads or writes of memory that the "
        "listener exposes");
    add("size", text(given.size, "SIZE"), "of each message; without it, a sweep of sizes");
    add("window", text(given.window, "N"), "messages in flight in a stream; 64 by default");
    add("iterations", text(given.iterations, "N"), "messages to time; by default, about a second's worth");
    add("seed", text(given.seed, "N"), "draw each message's size, up to SIZE, from this seed");
    add("reverse", po::bool_switch(&given.reverse), "the listener sends, gets or puts");
    add("verify", po::bool_switch(&given.verify), "check every byte, which slows the run");
    add("json", po::bool_switch(&given.json), "print an object a line");
    if (const auto done = program.parse(argc, argv)) return *done;
    return run_program(program, given);
  });
}
