// What bmi-info --peer makes of routes that are guesses.
#include "api/trials.hpp"

#include "unit/core/two_hosts.hpp"

namespace two_hosts {
namespace {

/// Eight ports on each host, of which each reaches only the peer's of the same number.
struct EightFabrics : TwoHosts {
  EightFabrics() {
    add_working({"eth", {"slow", "own_eth", 1}});
    for (int local = 0; local < 8; ++local) {
      network.working.insert(fmt::format("p{0}>own_{0}", local));
      for (int remote = 0; remote < 8; ++remote) {
        add_silent({.device = fmt::format("p{}", local),
                    .remote = {"fast", fmt::format("own_{}", remote), 1},
                    .dialling = method::Dialling::speculative});
      }
    }
    start_server();
    network.before_client_polls = [this] {
      network.now += 1ms;
      (void)server->test({});
    };
  }

  /// The routes with each result.
  std::map<std::string, Names> try_all() {
    const Options options{.methods = {"fast", "slow"}, .timeout = 5s, .auth = Auth::none};
    std::map<std::string, Names> results;
    for (const Trial& trial : test::must(run_trials(options, client_host, "slow://own_eth", {}))) {
      const char* const result = trial.error ? "failed" : "ok";
      results[trial.tried ? result : "skipped: " + trial.error.value().message].push_back(
          name_of({trial.device, trial.remote}));
    }
    return results;
  }
};

TEST_CASE_METHOD(EightFabrics, "silent pairs of ports that reach others are skipped, and waited for together") {
  const auto started = network.now;
  auto results = try_all();
  CHECK(results["ok"].size() == 9);
  CHECK(results["skipped: no answer for 4 s"].size() == 56);
  CHECK(network.now - started < 10s);
  CHECK(server_host.warnings.empty());
}

TEST_CASE_METHOD(EightFabrics, "a pair fails if neither of its ports reaches any, or if it is turned down") {
  network.working.erase("p3>own_3");
  network.failing = {{"p0>own_1", Errc::authentication}, {"p0>own_2", Errc::timed_out}};
  auto results = try_all();
  CHECK(results["failed"] == Names{"p0>own_1", "p3>own_3"});
  CHECK(results["skipped: it broke"] == Names{"p0>own_2"});
}

}  // namespace
}  // namespace two_hosts
