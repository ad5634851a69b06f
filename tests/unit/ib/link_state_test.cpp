// A link's life cycle, and the judging of its peer's silence.
#include <catch2/catch.hpp>

#include "ib/link/liveness.hpp"
#include "ib/link/state.hpp"

namespace bmi::ib {
namespace {

using namespace std::chrono_literals;
using Cause = LinkState::Cause;
using Phase = LinkState::Phase;
using Verdict = Liveness::Verdict;

constexpr Clock::time_point opened_at{1h};
constexpr PollProgress empty_queue{};

/// With a limit of one second, and a probe that was asked for at 200 ms.
Liveness probing_link() {
  Liveness liveness(1s);
  liveness.start(opened_at, 0);
  REQUIRE(liveness.check(opened_at + 199ms, empty_queue) == Verdict::wait);
  REQUIRE(liveness.check(opened_at + 200ms, empty_queue) == Verdict::probe);
  return liveness;
}

}  // namespace

TEST_CASE("a link that has failed sends no more, but delivers what had arrived until a receive fails") {
  LinkState state;
  CHECK_FALSE(state.is_open());
  state.open();
  CHECK(state.is_open());
  state.fail({Errc::peer_lost, "closed"}, Cause::definite);
  CHECK_FALSE(state.is_open());
  CHECK(state.delivers());
  state.stop_delivery();
  CHECK_FALSE(state.delivers());
  CHECK(state.awaits_report());
}

TEST_CASE("only the first definite cause replaces a provisional one") {
  LinkState state;
  state.fail({Errc::unreachable, "reset"}, Cause::provisional);
  state.fail({Errc::system, "cannot post"}, Cause::provisional);
  CHECK_FALSE(state.has_definite_cause());
  CHECK(LinkState(state).report().message == "reset");
  state.fail({Errc::unreachable, "port down"}, Cause::definite);
  state.fail({Errc::timed_out, "silence"}, Cause::definite);
  CHECK(state.report().message == "port down");
}

TEST_CASE("a first frame opens a link that has failed, and does not revive it") {
  LinkState state;
  state.fail({Errc::peer_lost, "closed"}, Cause::definite);
  state.open();
  CHECK(state.was_opened());
  CHECK(state.phase() == Phase::draining);
}

TEST_CASE("a link that is reported or retired is not reported again, whatever happens to it") {
  LinkState state;
  state.fail({Errc::unreachable, "reset"}, Cause::provisional);
  const Phase end = GENERATE(Phase::reported, Phase::retired);
  if (end == Phase::reported) {
    CHECK(state.report().code == Errc::unreachable);
  } else {
    state.retire();
  }
  CHECK(state.has_definite_cause());
  state.fail({Errc::system, "late"}, Cause::definite);
  state.stop_delivery();
  CHECK(state.phase() == end);
  CHECK_FALSE(state.delivers());
}

TEST_CASE("a silent peer is probed once, and is dead a whole limit after that") {
  Liveness liveness = probing_link();
  CHECK(liveness.check(opened_at + 1199ms, empty_queue) == Verdict::wait);
  CHECK(liveness.check(opened_at + 1200ms, empty_queue) == Verdict::dead);
}

TEST_CASE("an answer that is seen after a long pause keeps the link, which is then probed afresh") {
  Liveness liveness = probing_link();
  liveness.on_heard();
  CHECK(liveness.check(opened_at + 60s, empty_queue) == Verdict::probe);
  CHECK(liveness.check(opened_at + 60s + 999ms, empty_queue) == Verdict::wait);
}

TEST_CASE("a link is not dead while its answer may be behind other links' completions") {
  Liveness liveness = probing_link();
  const auto check_after = [&](std::uint64_t handled) {
    return liveness.check(opened_at + 5s, {.handled = handled, .horizon = handled + 100, .caught_up = false});
  };
  CHECK(check_after(1000) == Verdict::wait);
  CHECK(check_after(1099) == Verdict::wait);
  SECTION("and it is not") { CHECK(check_after(1100) == Verdict::dead); }
  SECTION("and it is") {
    liveness.on_heard();
    CHECK(check_after(1100) == Verdict::wait);
  }
}

TEST_CASE("startup probes run out") {
  Liveness liveness(1s);
  liveness.start(opened_at, 2);
  CHECK(liveness.take_startup_probe());
  CHECK(liveness.take_startup_probe());
  CHECK_FALSE(liveness.take_startup_probe());
}

}  // namespace bmi::ib
