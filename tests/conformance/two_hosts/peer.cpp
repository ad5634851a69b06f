// bmi-conformance-peer: the other host's half of bmi-conformance-pair.
//
// It listens for commands at BMI_TEST_PEER, which must name one address that the first host can reach, and prints
// "ready ADDRESS". Each case gets an actor in a new process, so a case can kill it, and a failure spoils no other.
// Both roles are Catch2 cases, since the harness reports through Catch2.
#include <csignal>

#include "conformance/two_hosts/actor.hpp"
#include "conformance/two_hosts/control.hpp"
#include "support/process.hpp"

namespace conformance::two_hosts {
namespace {

/// BMI_TEST_PEER, or loopback.
bmi::Address launcher_address() {
  const char* const given = std::getenv("BMI_TEST_PEER");
  return must(bmi::parse_addresses(given != nullptr ? given : "tcp://127.0.0.1:0")).front();
}

}  // namespace

TEST_CASE("launcher") {
  (void)std::signal(SIGTERM, SIG_DFL);  // That is how it is meant to end, and Catch2 would report a failure.
  Cluster cluster;
  std::optional<test::Process> actor;
  serve_forever(cluster, to_string(launcher_address()), [&](const Command& command) -> Reply {
    if (command.fields.verb == Verb::start_actor) {
      actor.emplace(
          std::vector<std::string>{std::filesystem::read_symlink("/proc/self/exe"), "--reporter=compact", "actor"});
      return {.text = actor->ready()};
    }
    if (command.fields.verb == Verb::kill_actor) actor.value().signal(SIGKILL);
    const test::Outcome outcome = actor.value().wait();
    return {.text = "status " + std::to_string(outcome.status) + "\n" + outcome.out + outcome.err};
  });
}

TEST_CASE("actor", "[.]") {
  bmi::Address address = launcher_address();
  address.port = 0;
  Cluster cluster;
  Actor actor(cluster);
  serve_one_client(cluster, to_string(address), [&](const Command& command) { return actor.execute(command); });
}

}  // namespace conformance::two_hosts
