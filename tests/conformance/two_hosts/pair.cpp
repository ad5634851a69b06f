#include "conformance/two_hosts/pair.hpp"

#include "conformance/two_hosts/control.hpp"
#include "support/process.hpp"

namespace conformance::two_hosts {
namespace {

std::string launcher_address() {
  if (const char* const given = std::getenv("BMI_TEST_PEER")) return given;
  static test::Process on_loopback({PEER_PROGRAM});
  return on_loopback.ready();
}

}  // namespace

void Direction::exchange(const Messages& messages) const {
  const Batch receives = to.receive(messages);
  from.finish(from.send(messages));
  to.finish(receives);
}

Pair::Pair()
    : here([this](const Command& command) { return actor_.execute(command); }),
      there([this](const Command& command) { return ask_actor(command); }),
      launcher_(dial(launcher_address())),
      remote_actor_(dial(ask_launcher(Verb::start_actor).text)) {}

End Pair::dial(const std::string& address) {
  Node& node = cluster_.add(control_options());
  return {node, must(node->lookup(address))};
}

Reply Pair::ask_launcher(Verb verb) {
  const std::optional<Reply> reply = call(cluster_, launcher_, {{.verb = verb}});
  if (!reply) FAIL("bmi-conformance-peer does not answer");
  return *reply;
}

Reply Pair::ask_actor(const Command& command) {
  const std::optional<Reply> reply = call(cluster_, remote_actor_, command);
  if (!reply) FAIL("the end on the other host has failed, with " << ask_launcher(Verb::await_actor).text);
  return *reply;
}

void Pair::connect(Host dialler, std::chrono::milliseconds timeout) {
  const Direction direction = from(dialler);
  const auto timeout_ms = static_cast<std::uint64_t>(timeout.count());
  direction.from.open({.timeout_ms = timeout_ms});
  direction.from.look_up(direction.to.open({.listens = true, .timeout_ms = timeout_ms}));
  direction.from.finish(direction.from.tell({}));
  direction.to.require_arrivals({});
}

Direction Pair::from(Host sender) { return sender == Host::here ? Direction{here, there} : Direction{there, here}; }

Transfer Pair::stop_halfway(const Direction& direction) {
  // The ends poll in turn. Left to run, a fast adapter would finish before a command could interrupt it.
  here.pause();
  there.pause();
  const std::uint64_t enough = direction.to.poll_once() + 100 * kib;
  const Messages message{.tag = 1, .size = 8 * mib};
  const Batch receive = direction.to.receive(message);
  const Batch send = direction.from.send(message);
  const auto deadline = bmi::Clock::now() + cluster_.patience;
  do {
    if (bmi::Clock::now() > deadline) FAIL("the transfer does not start");
    direction.from.poll_once();
  } while (direction.to.poll_once() < enough);
  return {send, receive};
}

void Pair::kill_there() { ask_launcher(Verb::kill_actor); }

void Pair::require_healthy() {
  here.require_healthy();
  there.require_healthy();
}

}  // namespace conformance::two_hosts
