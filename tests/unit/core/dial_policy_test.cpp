// Which routes a client dials, and when.
#include "unit/core/two_hosts.hpp"

namespace two_hosts {
namespace {

using method::Dialling;

/// A server that is known by a slow address, and that may have ports of the fast method.
struct Rails : TwoHosts {
  Rails() { add_working({"eth", {"slow", "own_eth", 1}}); }

  static method::Route route(int local, int remote, Dialling dialling = Dialling::ordinary) {
    return {.device = fmt::format("p{}", local),
            .remote = {"fast", fmt::format("own_{}", remote), 1},
            .dialling = dialling};
  }

  /// Every pair of `locals` and `remotes` ports is a guess, and a silent one.
  void add_guesses(int locals, int remotes) {
    for (int local = 0; local < locals; ++local) {
      for (int remote = 0; remote < remotes; ++remote) add_silent(route(local, remote, Dialling::speculative));
    }
  }

  void add_rail(int port, double gigabits, unsigned links = 1) {
    method::Route rail = route(port, port);
    rail.gigabits = gigabits;
    rail.links = links;
    add_working(rail);
  }

  void connect(Options options = {}) { start("slow://own_eth", std::move(options)); }

  [[nodiscard]] std::vector<Clock::time_point> times_of(const std::string& name) const {
    std::vector<Clock::time_point> times;
    for (const auto& dial : network.dials) {
      if (dial.route == name) times.push_back(dial.at);
    }
    return times;
  }

  [[nodiscard]] std::string carrier() const { return entry().channel->links().carrier()->info().device; }
  [[nodiscard]] auto count_links(const std::string& name) const { return std::ranges::count(links(), name); }
  [[nodiscard]] auto count_warnings(std::string_view part) const {
    return std::ranges::count_if(client_host.warnings, [&](auto& line) { return line.find(part) != line.npos; });
  }
};

// ---- Guesses ----

TEST_CASE_METHOD(Rails, "guesses on a rail follow each other closely, and the rest are dropped when one joins") {
  add_guesses(1, 8);
  network.working.insert("p0>own_2");
  const bool is_up = GENERATE(true, false);
  start(is_up ? "slow://own_eth" : "fast://own_0,fast://own_1,fast://own_2,fast://own_3");
  run_for(90ms);
  CHECK(take_dials() == (is_up ? Names{"eth>own_eth", "p0>own_0"} : Names{"p0>own_0"}));
  run_for(110ms);
  CHECK(take_dials() == Names{"p0>own_1", "p0>own_2"});
  CHECK(count_links("p0>own_2") == 1);
  CHECK(network.sockets.size() == 2 * links().size());
  run_for(10s);
  CHECK(take_dials().empty());
  CHECK(client_host.warnings.empty());
}

TEST_CASE_METHOD(Rails, "eight rails on eight fabrics are all found within a second") {
  add_guesses(8, 8);
  for (int port = 0; port < 8; ++port) network.working.insert(name_of(route(port, 7 - port)));
  connect();
  offer_bulk();
  run_for(1s);
  CHECK(links() == Names(network.working.begin(), network.working.end()));
}

TEST_CASE_METHOD(Rails, "a better method is found behind its last guess, with no bulk data and no warning") {
  add_guesses(8, 8);
  network.working.insert("p7>own_7");
  connect();
  run_for(1500ms);
  CHECK(carrier() == "p7");
  run_for(10s);
  CHECK(client_host.warnings.empty());
}

TEST_CASE_METHOD(Rails, "where every guess is right, small messages cost one dial") {
  add_guesses(8, 8);
  for (const auto& each : network.routes) network.working.insert(name_of(each));
  connect();
  run_for(5s);
  CHECK(take_dials() == Names{"eth>own_eth", "p0>own_0"});
}

TEST_CASE_METHOD(Rails, "a costly route that the plan puts after a guess is not dialled if the guess is right") {
  add_working(route(0, 0, Dialling::speculative));
  add_working(route(0, 1, Dialling::costly));
  connect();
  if (GENERATE(false, true)) offer_bulk();
  run_for(1s);
  CHECK(take_dials() == Names{"eth>own_eth", "p0>own_0"});

  if (GENERATE(false, true)) cut("eth>own_eth");
  cut("p0>own_0");
  network.working.insert("p0>own_0");
  run_for(1s);
  CHECK(count_links("p0>own_0") == 1);
  CHECK(times_of("p0>own_1").empty());
}

TEST_CASE_METHOD(Rails, "many wrong guesses hold up another route no longer than one does") {
  add_guesses(8, 8);
  add_working(route(0, 8, Dialling::costly));
  connect();
  run_for(100ms);
  CHECK(carrier() == "p0");
}

TEST_CASE_METHOD(Rails, "no guess starts on a rail where one has opened") {
  add_guesses(1, 4);
  network.working.insert("p0>own_1");
  connect();
  server_polls = false;
  run_for(2s);
  CHECK(take_dials() == Names{"eth>own_eth", "p0>own_0", "p0>own_1"});
}

TEST_CASE_METHOD(Rails, "of guesses that are answered at once, one joins, and the server loses no link") {
  add_guesses(1, 4);
  for (const auto& each : network.routes) network.working.insert(name_of(each));
  network.holds_new_sockets = true;
  start("fast://own_0,fast://own_1,fast://own_2,fast://own_3");
  run_for(500ms);
  REQUIRE(take_dials().size() == 4);
  for (Socket* socket : network.sockets) socket->is_held = false;
  run_for(1s);
  CHECK(links() == Names{"p0>own_0"});
  CHECK(server->counters().rails.size() == 1);
}

TEST_CASE_METHOD(Rails, "a lost rail tries the route that has worked before any guess") {
  add_guesses(1, 4);
  network.working.insert("p0>own_3");
  connect();
  run_for(1s);
  take_dials();
  cut("p0>own_3");
  network.working.insert("p0>own_2");
  run_for(400ms);
  CHECK(take_dials() == Names{"p0>own_3", "p0>own_0", "p0>own_1", "p0>own_2"});
}

TEST_CASE_METHOD(Rails, "guesses that keep failing grow rare, but not a route that has worked") {
  add_guesses(1, 2);
  network.working.insert("p0>own_1");
  connect();
  run_for(1s);
  cut("p0>own_1");
  run_for(4min);
  const auto guesses = times_of("p0>own_0");
  const auto last_gap = guesses.back() - guesses.at(guesses.size() - 2);
  CHECK((last_gap >= 30s && last_gap <= 1min));
  network.working.insert("p0>own_1");
  run_for(7s);  // A dial that is under way, and one pause.
  CHECK(carrier() == "p0");
}

TEST_CASE_METHOD(Rails, "guesses that have grown rare are tried at once when the peer is down") {
  add_guesses(1, 2);
  network.failing = {{"p0>own_0", Errc::unreachable}, {"p0>own_1", Errc::unreachable}};
  connect();
  run_for(80s);
  cut("eth>own_eth");
  run_for(5s);
  network.failing.erase("p0>own_1");
  network.working.insert("p0>own_1");
  run_for(400ms);
  CHECK(links() == Names{"p0>own_1"});
}

TEST_CASE_METHOD(Rails, "silent guesses do not hold up a given address, and end in one warning") {
  add_guesses(8, 8);
  start(GENERATE("slow://own_eth", "fast://own_0,slow://own_eth"));
  CHECK(links() == Names{"eth>own_eth"});
  run_for(100ms);
  CHECK(entry().parked.empty());
  run_for(6s);
  CHECK(count_warnings("falling back from fast to slow") == 1);
  run_for(20s);
  CHECK(client_host.warnings.size() == 1);
}

TEST_CASE_METHOD(Rails, "stale guesses do not hold up an introduction to a server that has restarted") {
  network.routes.front().introduction_only = true;
  add_guesses(1, 4);
  network.working.insert("p0>own_0");
  connect();
  run_for(1s);
  REQUIRE(links() == Names{"p0>own_0"});
  server.reset();
  cut("p0>own_0");
  start_server();
  run_for(100ms);
  REQUIRE(completions.size() == 1);
  CHECK_THAT(completions[0].error.value().message, Catch::Contains("restarted"));
}

TEST_CASE_METHOD(Rails, "silent guesses do not hold up a refusal, or hide its reason") {
  add_guesses(8, 1);
  network.failing["eth>own_eth"] = Errc::refused;
  start("fast://own_0,slow://own_eth");
  client->runtime().fails_fast = true;
  run_for(900ms);
  REQUIRE(completions.size() == 1);
  CHECK(completions[0].error.value().code == Errc::refused);
  CHECK_THAT(completions[0].error->message, Catch::Contains("from eth: it broke"));
}

TEST_CASE_METHOD(Rails, "silent guesses do not hide that a peer has ended") {
  add_guesses(2, 2);
  connect();
  client->runtime().fails_fast = true;
  run_for(200ms);
  network.failing["eth>own_eth"] = Errc::peer_lost;
  server.reset();
  run_for(1500ms);
  REQUIRE(completions.size() == 1);
  CHECK_THAT(completions[0].error.value().message, Catch::Contains("it has ended"));
}

// ---- Pauses ----

TEST_CASE_METHOD(Rails, "a costly route is dialled a few times in ten seconds, and several within the timeout") {
  add_silent(route(0, 0, Dialling::costly));
  network.failing["p0>own_0"] = Errc::unreachable;
  const auto timeout = GENERATE(10s, 30s);
  start(GENERATE("fast://own_0", "slow://own_eth"), {.timeout = timeout});
  run_for(10s);
  CHECK(times_of("p0>own_0").size() <= 8);
  run_for(5min);
  await_message();
  take_dials();
  run_for(timeout);
  CHECK(times_of("p0>own_0").size() >= 2);
  CHECK(times_of("p0>own_0").size() <= 11);
}

TEST_CASE_METHOD(Rails, "a route that leaves the plan and returns keeps its pause") {
  add_silent(route(0, 0, Dialling::speculative));
  network.failing["p0>own_0"] = Errc::unreachable;
  connect();
  run_for(2min);
  take_dials();
  for (int flap = 0; flap < 6; ++flap) {
    const method::Route gone = network.routes.back();
    network.routes.pop_back();
    run_for(2s);
    network.routes.push_back(gone);
    run_for(2s);
  }
  CHECK(take_dials().size() <= 1);
}

TEST_CASE_METHOD(Rails, "pauses vary, so that clients which failed together do not return together") {
  add_silent(route(0, 0));
  network.failing["p0>own_0"] = Errc::unreachable;
  connect();
  run_for(10s);
  take_dials();
  run_for(30s);
  const auto times = times_of("p0>own_0");
  std::set<Clock::duration> gaps;
  for (std::size_t at = 1; at < times.size(); ++at) gaps.insert(times[at] - times[at - 1]);
  CHECK(gaps.size() > 5);
  CHECK((*gaps.begin() >= 1500ms && *gaps.rbegin() <= 2510ms));
}

TEST_CASE_METHOD(Rails, "a server that starts late is reached by its best method, with no warning") {
  add_working(route(0, 0, Dialling::costly));
  network.failing = {{"p0>own_0", Errc::peer_lost}, {"eth>own_eth", Errc::refused}};
  start("fast://own_0,slow://own_eth");
  run_for(10s);
  network.failing.clear();
  run_for(400ms);
  CHECK(carrier() == "p0");
  CHECK(client_host.warnings.empty());
}

TEST_CASE_METHOD(Rails, "the pause of a costly route does not hold up a refusal on another") {
  add_silent(route(0, 0, Dialling::costly));
  network.failing = {{"p0>own_0", Errc::peer_lost}, {"eth>own_eth", Errc::refused}};
  start("fast://own_0,slow://own_eth");
  client->runtime().fails_fast = true;
  for (std::size_t tries = 1; tries <= 20; ++tries) {
    run_for(510ms);
    REQUIRE(completions.size() == tries);
    await_message();
  }
}

// ---- Several links on a rail ----

TEST_CASE_METHOD(Rails, "bulk data gets the links that a rail asks for, or that the option sets") {
  add_rail(0, 100, 4);
  add_rail(1, 100, 2);
  const auto [option, first, second] = GENERATE(table<unsigned, int, int>({{0, 4, 2}, {1, 1, 1}, {3, 3, 3}}));
  connect({.links_per_rail = option});
  run_for(1s);
  CHECK(links() == Names{"eth>own_eth", "p0>own_0"});
  offer_bulk();
  run_for(100ms);
  CHECK(count_links("p0>own_0") == first);
  CHECK(count_links("p1>own_1") == second);
  CHECK(count_links("eth>own_eth") == 1);
}

TEST_CASE_METHOD(Rails, "a method within one host has one link") {
  network.is_host_local = true;
  connect({.links_per_rail = 4});
  offer_bulk();
  run_for(1s);
  CHECK(links().size() == 1);
}

TEST_CASE_METHOD(Rails, "every rail gets its first link before any gets a second, but a dead one is not waited for") {
  add_rail(0, 100, 2);
  add_silent(route(1, 0, Dialling::speculative));
  add_working(route(1, 1, Dialling::speculative));
  const bool has_dead_rail = GENERATE(false, true);
  if (has_dead_rail) add_silent(route(2, 2));
  connect();
  take_dials();
  offer_bulk();
  run_for(1s);
  CHECK(take_dials().back() == "p0>own_0");
  CHECK(links() == Names{"eth>own_eth", "p0>own_0", "p0>own_0", "p1>own_1"});
}

TEST_CASE_METHOD(Rails, "many rails share the links evenly, and leave room for other methods") {
  for (int port = 0; port < 16; ++port) add_rail(port, 400, 8);
  connect();
  offer_bulk();
  run_for(1s);
  for (int port = 0; port < 16; ++port) CHECK(count_links(name_of(route(port, port))) == 3);
  take_dials();
  run_for(5s);
  CHECK(take_dials().empty());
}

TEST_CASE_METHOD(Rails, "a lost link is replaced, and a lost rail is announced once") {
  add_rail(0, 100, 4);
  add_rail(1, 100, 4);
  connect();
  offer_bulk();
  run_for(100ms);
  take_dials();
  const auto is_on_rail = [](const Socket* socket) { return socket->route == "p1>own_1"; };
  (*std::ranges::find_if(network.sockets, is_on_rail))->fail(Errc::unreachable);
  run_for(100ms);
  CHECK(take_dials() == Names{"p1>own_1"});
  CHECK(count_links("p1>own_1") == 4);
  CHECK(client_host.warnings.empty());

  cut("p0>own_0");
  network.working.insert("p0>own_0");
  run_for(50ms);
  CHECK(count_links("p0>own_0") == 4);
  CHECK(count_warnings("p0 is down: it broke; going on over fast p1") == 1);
  CHECK(count_warnings("p0 is up") == 1);
  CHECK(client_host.warnings.size() == 2);
  CHECK(server_host.warnings.size() == 2);
}

// ---- Speed ----

TEST_CASE_METHOD(Rails, "small messages move to a much faster rail, at both ends, and back if it is lost") {
  add_rail(0, 25);
  add_rail(1, 40);
  add_rail(2, 400);
  add_rail(3, 400);
  start("fast://own_0");
  run_for(5s);
  CHECK(take_dials() == Names{"p0>own_0", "p2>own_2"});
  CHECK(carrier() == "p2");
  // The next id that the process gave out.
  const PeerEntry* const caller = server->peers().find(PeerId{static_cast<std::uint64_t>(peer) + max_peers});
  REQUIRE(caller != nullptr);
  CHECK(caller->channel->links().carrier()->info().device == "own_2");

  cut("p3>own_3");
  cut("p2>own_2");
  run_for(1s);
  CHECK(carrier() == "p0");
  network.working.insert("p2>own_2");
  run_for(10s);
  CHECK(carrier() == "p2");
}

TEST_CASE_METHOD(Rails, "small messages stay off a faster rail that keeps breaking under them") {
  add_rail(0, 25);
  add_rail(1, 400);
  start("fast://own_0");
  run_for(5s);
  for (int breaks = 0; breaks < 2; ++breaks) {
    REQUIRE(carrier() == "p1");
    server_polls = false;
    test::must(client->post(Op::Kind::send, peer, Tag{3}, ConstBytes(), {}));
    cut("p1>own_1");
    run_for(0s);
    server_polls = true;
    network.working.insert("p1>own_1");
    run_for(20s);
  }
  CHECK(client->peers().find(peer)->channel->links().all().size() == 2);
  CHECK(carrier() == "p0");
}

TEST_CASE_METHOD(Rails, "a fast port that meets a slow one ends the search") {
  add_rail(0, 25);
  for (int port = 1; port < 8; ++port) {
    add_rail(port, 400);
    network.gigabits[route(port, port).remote.host] = 25;
  }
  start("fast://own_0");
  run_for(10s);
  CHECK(take_dials() == Names{"p0>own_0", "p1>own_1"});
  CHECK(carrier() == "p0");
}

TEST_CASE_METHOD(Rails, "fast rails that lead nowhere hide no other, and are given up") {
  for (int port = 0; port < 4; ++port) add_rail(port, port == 0 ? 25 : 400);
  const bool has_way = GENERATE(false, true);
  for (int port = 1; port < (has_way ? 3 : 4); ++port) network.working.erase(name_of(route(port, port)));
  start("fast://own_0");
  run_for(9s);
  CHECK(carrier() == (has_way ? "p3" : "p0"));
  run_for(1min);
  take_dials();
  run_for(1min);
  CHECK(take_dials().empty());
}

}  // namespace
}  // namespace two_hosts
