// bmi-perf and bmi-info, as users run them.
#include <boost/json/parse.hpp>
#include <csignal>
#include <list>

#include "conformance/harness.hpp"
#include "perf_make_run.hpp"
#include "support/process.hpp"

namespace conformance {
namespace {

using Catch::Contains;
using Words = std::vector<std::string>;

test::Outcome run_tool(const std::string& name, Words words, const Words& environment = {}) {
  words.insert(words.begin(), test::program(name));
  return test::run(words, {.environment = environment});
}

boost::json::object json_of(const test::Outcome& outcome) {
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return boost::json::parse(outcome.out).as_object();
}

struct PerfListener {
  test::Process process{{test::program("bmi-perf"), "--listen", "tcp://127.0.0.1:0"}};
  std::string address = process.ready();
};

TEST_CASE("bmi-perf runs each test in both directions, on the method that the environment allows") {
  PerfListener listener;
  for (const std::string method : {"tcp", "shm"}) {
    for (const std::string test : {"lat", "bw", "rate", "get", "put"}) {
      for (const bool reverse : {false, true}) {
        CAPTURE(method, test, reverse);
        Words words{listener.address, "--test", test, "--size", "64k", "--iterations", "100", "--verify", "--json"};
        if (reverse) words.emplace_back("--reverse");
        const auto result = json_of(run_tool("bmi-perf", words, {method == "tcp" ? "BMI_METHODS=tcp" : "BMI_METHODS"}));
        CHECK(result.at("test").as_string() == test);
        CHECK(result.at("size") == 65536);
        for (const char* key : {"latency_us", "mb_per_s", "messages_per_s"}) CHECK(result.at(key).as_double() > 0);
        CHECK(result.at("p99_us").is_number() == (test == "lat"));
        const auto& rail = result.at("rails").as_array().back();
        CHECK(rail.at("method").as_string() == method);
        CHECK(rail.at("bytes").as_int64() >= 6'553'600);
      }
    }
  }
  listener.process.signal(SIGTERM);
  CHECK(listener.process.wait().status == 0);
  CHECK_THAT(listener.process.err(), !Contains("ended early"));
}

TEST_CASE("bmi-perf's listener ends the run of a killed client, and serves the next") {
  test::Process listener({test::program("bmi-perf"), "--listen", "tcp://127.0.0.1:0"},
                         {.environment = {"BMI_METHODS=tcp", "BMI_TIMEOUT=2s"}});
  const std::string address = listener.ready();
  const std::string test = GENERATE("--test=bw", "--test=get");
  const bool reverse = GENERATE(false, true);
  // A first result shows that the runs are under way, and they follow each other without a pause.
  test::Process client({test::program("bmi-perf"), address, test, reverse ? "--reverse" : "--verify"});
  test::wait_until("a first result", [&] { return !client.out().empty(); });
  const std::size_t descriptors = listener.descriptors();
  client.signal(SIGKILL);
  test::wait_until("the link to close", [&] { return listener.descriptors() == descriptors - 1; });
  CHECK(run_tool("bmi-perf", {address, "--size=8", "--iterations=10"}).status == 0);
}

TEST_CASE("bmi-perf draws the same sizes from a seed with and without --verify") {
  PerfListener listener;
  const std::string count = GENERATE("1", "2", "3", "4", "5", "50");
  const auto bytes = [&](const std::string& seed, const std::string& flag) {
    const Words words{listener.address, "--test=bw", "--size=100k", "--iterations", count, "--json",
                      "--seed",         seed,        flag};
    return json_of(run_tool("bmi-perf", words)).at("bytes").as_int64();
  };
  CHECK(bytes("7", "--verify") == bytes("7", "-v"));
  CHECK(bytes("7", "--verify") != bytes("8", "--verify"));
}

TEST_CASE("bmi-perf gets and puts any size, with any window") {
  PerfListener listener;
  const std::string test = GENERATE("get", "put");
  const auto [flags, bytes] = GENERATE(table<Words, std::int64_t>({
      {{"--size=0", "--verify"}, 0},
      {{"--size=1", "--window=1", "--verify"}, 9},
      {{"--size=1MiB", "--window=4"}, 9 << 20},
      {{"--size=1MiB", "--window=4", "--verify", "--reverse"}, 9 << 20},
  }));
  Words words{listener.address, "--test", test, "--iterations=9", "--json"};
  words.insert(words.end(), flags.begin(), flags.end());
  const auto result = json_of(run_tool("bmi-perf", words, {"BMI_METHODS=tcp"}));
  CHECK(result.at("bytes") == bytes);
  const std::int64_t carried = result.at("rails").as_array().back().at("bytes").as_int64();
  CHECK((carried >= bytes && carried < bytes + 4096));
}

TEST_CASE("bmi-perf's listener finds wrong bytes under --verify") {
  const auto [pattern, reverse] = GENERATE(table<perf::Pattern, bool>(
      {{perf::Pattern::stream, false}, {perf::Pattern::put, false}, {perf::Pattern::get, true}}));
  PerfListener listener;
  auto context = test::must(bmi::Context::open());
  const bmi::PeerId peer = test::must(context.lookup(listener.address));
  // The listener is asked to check bytes that this end never fills in.
  const perf::Request unchecked{.pattern = pattern, .reverse = reverse, .size = 100};
  perf::Request checked = unchecked;
  checked.verify = 1;
  std::vector<std::byte> memory(unchecked.memory_bytes());
  const auto run = perf::make_run(context, {.peer = peer, .request = unchecked, .memory = memory});
  test::must(context.post_unexpected(peer, {}, std::as_bytes(std::span(&checked, 1)), {.user = ~0ULL}));
  test::wait_until("the run to end", [&] {
    std::array<bmi::Completion, 8> done;
    for (const auto& completion : std::span(done).first(context.test(done))) {
      if (perf::Run::slot_of(completion) == 0) run->on_completion(completion);
    }
    run->advance();
    return run->is_over();
  });
  (void)context.close();
  CHECK_THAT(listener.process.err(), Contains("message 0 arrived with wrong bytes"));
}

TEST_CASE("bmi-perf's listener spreads its clients over --threads, and stops them all") {
  const std::string methods = GENERATE("BMI_METHODS=tcp", "BMI_METHODS");
  test::Process listener({test::program("bmi-perf"), "--listen", "tcp://127.0.0.1:0", "--threads=3", "-v"});
  const std::string address = listener.ready();
  std::list<test::Process> clients;
  for (const char* test : {"bw", "get", "put"}) {
    // Fewer than ten iterations need no warming up, so each client makes one run.
    const Words words{test::program("bmi-perf"), address, "--test", test, "--size=100k", "--iterations=9", "--verify"};
    clients.emplace_back(words, test::Setup{.environment = {methods}});
  }
  for (test::Process& client : clients) CHECK(client.wait().status == 0);
  listener.signal(SIGINT);
  const test::Outcome outcome = listener.wait();
  CHECK(outcome.status == 0);
  for (const std::string thread : {"0", "1", "2"}) {
    CHECK_THAT(outcome.err, Contains("thread " + thread + " served: runs 1, messages 9"));
  }
}

TEST_CASE("a wrong call or setting exits 2, and names its cause") {
  const auto [words, variable, cause] = GENERATE(table<Words, std::string, std::string>({
      {{}, "BMI_METHODS", "either --listen or"},
      {{"tcp://127.0.0.1:1", "--test", "speed"}, "BMI_METHODS", "lat, bw, rate, get or put"},
      {{"tcp://127.0.0.1:1", "--threads", "2"}, "BMI_METHODS", "--threads goes with --listen"},
      {{"--listen", "tcp://127.0.0.1:0", "--threads", "0"}, "BMI_METHODS", "--threads goes from 1 to 1024"},
      {{"--listen", "tcp://127.0.0.1:0", "--threads", "1025"}, "BMI_METHODS", "--threads goes from 1 to 1024"},
      {{"--listen", "tcp://127.0.0.1:0", "--threads", "all"}, "BMI_METHODS", "--threads takes a whole number"},
      {{"tcp://127.0.0.1:1", "--size", "1 parsec"}, "BMI_METHODS", "parsec"},
      {{"tcp://127.0.0.1:1", "--window", "0"}, "BMI_METHODS", "--window"},
      {{"127.0.0.1:1"}, "BMI_METHODS", "127.0.0.1:1"},
      {{"tcp://127.0.0.1:1"}, "BMI_TIMEOUT=soon", "BMI_TIMEOUT"},
      {{"tcp://127.0.0.1:1"}, "BMI_METHODS=shm", "not among the methods allowed"},
      {{"tcp://127.0.0.1:1"}, "BMI_SECRET_FILE=/dev/null", "is empty"},
      {{"tcp://127.0.0.1:1"}, "BMI_TCP_CONGESTION=telepathy", "tcp_congestion"},
  }));
  const auto outcome = run_tool("bmi-perf", words, {variable});
  CHECK(outcome.status == 2);
  CHECK(outcome.out.empty());
  CHECK_THAT(outcome.err, Contains(cause));
}

TEST_CASE("a method built for another interface version is refused by name") {
  const auto outcome = run_tool("bmi-perf", {"--listen", "tcp://127.0.0.1:0"},
                                {"BMI_METHODS=future,tcp", "BMI_METHOD_PATH=/nowhere:" TEST_LIBRARY_DIR});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, Contains("the method future") && Contains("interface version 3") && Contains("has 2"));
}

TEST_CASE("bmi-info lists the rails, and tries each against a peer") {
  CHECK_THAT(run_tool("bmi-info", {}).out, Contains("tcp") && Contains("127.0.0.1/8"));
  PerfListener listener;
  CHECK_THAT(run_tool("bmi-info", {"--json"}).out, Contains("\"tcp\""));
  const auto reached = run_tool("bmi-info", {"--peer", listener.address});
  CHECK(reached.status == 0);
  CHECK_THAT(reached.out, Contains(listener.address) && Contains("shm://"));

  listener.process.signal(SIGTERM);
  listener.process.wait();
  const auto missed = run_tool("bmi-info", {"--peer", listener.address});
  CHECK(missed.status == 1);
  CHECK_THAT(missed.out + missed.err, Contains("refused"));
}

}  // namespace
}  // namespace conformance
