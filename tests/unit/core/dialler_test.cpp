#include "connect/dialler.hpp"

#include "unit/core/fakes.hpp"

namespace parts {
namespace {

using Devices = std::vector<std::string>;

/// A dialler with one operation parked, whose links never get an answer unless the test gives one.
struct Dialling : private LinkOpener {
  Dialling() {
    parked.state = Op::State::parked;
    peer.parked.push_back(parked);
    dialler.on_first_parked();
    run_for(0s);
  }

  Result<Link*> open_link(Dialler& /*dialler*/, OpenMethod& method, method::Route route) override {
    return &host.dial(method, route);
  }

  void run_for(Clock::duration time) {
    for (Clock::duration passed{};; passed += 10ms) {
      while (host.links.pump_one()) {
      }
      while (Dialler* const due = timers.take_due(host.runtime.clock.attentive_now())) due->drive();
      if (passed >= time) return;
      host.pass(10ms);
    }
  }

  void fail_last_dial(Errc code) {
    host.cables.back().events->on_failed({code, "no"});
    run_for(0s);
  }

  End end;
  Host& host = end.host;
  Resolver resolver{host, Host::timeout};
  AddressIndex by_address;
  Timers<Dialler> timers;
  Op& parked = host.make_op(Op::Kind::receive, 1, {});
  Peer peer{.name = "the server"};
  Dialler dialler{host.runtime,
                  {host.methods, resolver, by_address, *this, timers},
                  peer,
                  {{{"slow", "s", 1}}, {{"fast", "a", 1}}, {{"fast", "b", 1}}}};
};

TEST_CASE_METHOD(Dialling, "a first contact tries the best path, and adds the next each second") {
  CHECK(host.dialled == Devices{"a"});
  run_for(990ms);
  CHECK(host.dialled == Devices{"a"});
  run_for(10ms);
  CHECK(host.dialled == Devices{"a", "b"});
  run_for(1s);
  CHECK(host.dialled == Devices{"a", "b", "s"});
}

TEST_CASE_METHOD(Dialling, "a path that fails gives way to the next at once") {
  fail_last_dial(Errc::unreachable);
  CHECK(host.dialled == Devices{"a", "b"});
}

TEST_CASE_METHOD(Dialling, "parked operations fail at the timeout, with what became of each path") {
  run_for(Host::timeout - 10ms);
  REQUIRE(parked.state == Op::State::parked);
  run_for(20ms);
  CHECK(parked.error.value().code == Errc::unreachable);
  CHECK_THAT(parked.error->message, Catch::Contains("the server") && Catch::Contains("slow://s:1 from s: no answer"));
  CHECK(std::ranges::none_of(host.cables, &Cable::events));
  CHECK(!dialler.is_scheduled());
}

TEST_CASE_METHOD(Dialling, "a wrong secret fails parked operations at once") {
  fail_last_dial(Errc::authentication);
  CHECK(parked.error.value().code == Errc::authentication);
}

TEST_CASE_METHOD(Dialling, "once a link is up, parked operations go to its channel, and no worse method is dialled") {
  Link& link = *host.cables.back().link;
  peer.channel = end.channel;
  dialler.on_link_up(link);
  link.identify(1, host.rail);
  end.channel->add_link(link);
  run_for(3s);
  CHECK(parked.state == Op::State::posted);
  CHECK(host.dialled == Devices{"a"});

  // After a break every rail is tried at once.
  fail_last_dial(Errc::unreachable);
  run_for(20ms);
  CHECK_THAT(host.dialled, Catch::UnorderedEquals(Devices{"a", "a", "b", "s"}));
}

}  // namespace
}  // namespace parts
