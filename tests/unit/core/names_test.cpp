// Host names, addresses that come late and forwarded ports, with a name server that says what each test tells it to.
#include "api/trials.hpp"
#include "support/process.hpp"
#include "unit/core/two_hosts.hpp"

namespace two_hosts {
namespace {

using Catch::Contains;

struct WithNames : TwoHosts {
  WithNames() {
    test::write_file(secret, "a secret");
    client = client_host.open_engine({});
  }

  void say(const std::string& name, NameAnswer answer) { network.names.insert_or_assign(name, std::move(answer)); }
  void deny(const std::string& name) { say(name, Error{Errc::unreachable, "there is no " + name}); }
  void lose_name_server(const std::string& name) { say(name, Error{Errc::timed_out, "nobody knows " + name}); }
  [[nodiscard]] std::ptrdiff_t queries_for(const std::string& name) const {
    return std::ranges::count(network.queries, name, &NameQuery::name);
  }

  /// Has the client wait for a message from `given`.
  void seek(std::string_view given) {
    peer = test::must(client->peers().lookup(given));
    await_message();
    run_for(20ms);
  }

  [[nodiscard]] std::string listening() const { return to_string(server->methods().listening()); }
  [[nodiscard]] const Error& first_error() const { return completions.at(0).error.value(); }

  const test::Folder folder;
  const std::string secret = folder / "secret";
  const method::Route first{"eth", {"slow", "192.0.2.1", 1}};
  const method::Route second{"eth", {"slow", "192.0.2.2", 1}};
};

// ---- Dialling ----

TEST_CASE_METHOD(WithNames, "a name that does not resolve yet is asked for about once a second, until it does") {
  add_working(first);
  start_server();
  deny("node");
  seek("slow://node");
  run_for(10s);
  CHECK(completions.empty());
  CHECK(queries_for("node") >= 5);
  CHECK(queries_for("node") <= 11);
  CHECK(client_host.warnings == Names{"there is no node; trying again for up to 30 s"});

  say("node", Names{"192.0.2.1"});
  run_for(2s);
  CHECK(links() == Names{"eth>192.0.2.1"});
  const auto asked = queries_for("node");
  run_for(60s);
  CHECK(queries_for("node") == asked);
}

TEST_CASE_METHOD(WithNames, "a name that never resolves fails the post at the timeout, with the cause") {
  const bool is_silent = GENERATE(false, true);
  if (!is_silent) deny("node");
  seek("slow://node");
  run_for(29s);
  REQUIRE(completions.empty());
  run_for(2s);
  CHECK(first_error().code == Errc::unreachable);
  CHECK_THAT(first_error().message,
             Contains(is_silent ? "node: the name server has not answered" : "there is no node"));
  const auto asked = queries_for("node");
  run_for(10s);
  CHECK(queries_for("node") == asked);
}

TEST_CASE_METHOD(WithNames, "a peer's other addresses serve while one of its names gets no answer") {
  add_working(first);
  start_server();
  seek("fast://silent,slow://192.0.2.1");
  run_for(300ms);
  CHECK(links() == Names{"eth>192.0.2.1"});
}

TEST_CASE_METHOD(WithNames, "a peer that restarts at a new address is found under its name") {
  add_working(first);
  say("node", Names{"192.0.2.1"});
  start_server();
  seek("slow://node");
  REQUIRE(links() == Names{"eth>192.0.2.1"});
  cut("eth>192.0.2.1");
  run_for(3s);
  add_working(second);
  say("node", Names{"192.0.2.2"});
  start_server();
  run_for(3s);
  CHECK_THAT(first_error().message, Contains("restarted"));
  await_message();
  run_for(20ms);
  CHECK(links() == Names{"eth>192.0.2.2"});
}

TEST_CASE_METHOD(WithNames, "an old answer serves while the name server is down, and no longer") {
  add_working(first);
  add_working(second);
  say("node", Names{"192.0.2.1"});
  start_server();
  seek("slow://node");
  client->release(peer);
  run_for(5s);
  take_dials();

  SECTION("it fails") { lose_name_server("node"); }
  SECTION("it is silent, until the query fails") {
    network.names.clear();
    seek("slow://node");
    run_for(5s);
    CHECK(links().empty());
    take_dials();
    network.queries.back()->finish(Error{Errc::timed_out, "nobody knows node"});
  }
  Names expected{"eth>192.0.2.1"};
  SECTION("it has a new answer") {
    say("node", Names{"192.0.2.2"});
    expected = {"eth>192.0.2.2"};
  }
  SECTION("it says that the name has gone") {
    deny("node");
    expected = {};
  }
  seek("slow://node");
  run_for(300ms);
  CHECK(take_dials() == expected);
  CHECK(links() == expected);
}

/// The client has known "node" at the first address, where another process listens now.
struct Moved : WithNames {
  Moved() {
    add_working(first);
    network.routes.push_back(second);
    say("node", Names{"192.0.2.1"});
    start_server();
    seek("slow://node");
    REQUIRE(links().size() == 1);
    network.names.clear();
  }

  void replace_server() {
    start_server();
    run_for(2s);
  }
  void answer(NameAnswer answer) {
    say("node", answer);
    network.queries.back()->finish(std::move(answer));
    run_for(50ms);
  }
};

TEST_CASE_METHOD(Moved, "a new process at a name's old address is not taken for the peer before a fresh answer") {
  SECTION("the channel is down") { replace_server(); }
  SECTION("it is a first contact") {
    client->release(peer);
    run_for(100ms);
    start_server();
    seek("slow://node");
    run_for(2s);
  }
  CHECK(links().empty());
  const bool has_moved = GENERATE(false, true);
  answer(Names{has_moved ? "192.0.2.2" : "192.0.2.1"});
  CHECK(links() == (has_moved ? Names{} : Names{"eth>192.0.2.1"}));
}

TEST_CASE_METHOD(Moved, "the same process needs no answer to be reached again") {
  cut("eth>192.0.2.1");
  network.working.insert("eth>192.0.2.1");
  run_for(1s);
  CHECK(links().size() == 1);
  CHECK(completions.empty());
}

TEST_CASE_METHOD(Moved, "a peer that was accepted while the name server was down is dropped if its name has moved") {
  replace_server();
  answer(Error{Errc::timed_out, "nobody knows node"});
  completions.clear();
  await_message();
  run_for(5s);
  REQUIRE(links().size() == 1);

  const bool has_moved = GENERATE(false, true);
  say("node", Names{has_moved ? "192.0.2.2" : "192.0.2.1"});
  run_for(3s);
  CHECK(links().empty() == has_moved);
  if (has_moved) CHECK_THAT(first_error().message, Contains("no longer leads to slow://192.0.2.1"));
  const auto asked = queries_for("node");
  run_for(10s);
  CHECK(queries_for("node") == asked);
}

TEST_CASE_METHOD(WithNames, "a peer that tells of its address before its name is resolved gets its id afterwards") {
  add_working(first);
  start_server();
  const bool is_query_under_way = GENERATE(false, true);
  if (is_query_under_way) test::must(client->peers().lookup("slow://node:7"));
  run_for(10ms);
  const PeerId named = test::must(client->peers().lookup("slow://node"));
  seek("slow://192.0.2.1");
  add_silent(second);
  run_for(1500ms);
  REQUIRE(client->peers().find(named)->live_channel() == nullptr);
  say("node", Names{"192.0.2.2"});
  network.queries.back()->finish(Names{"192.0.2.2"});
  run_for(50ms);
  REQUIRE(entry().live_channel() != nullptr);
  CHECK(client->peers().find(named)->live_channel() == entry().live_channel());
}

TEST_CASE_METHOD(WithNames, "queries are bounded, and names that keep failing hold up no other") {
  for (int number = 0; number < 100; ++number) {
    lose_name_server(fmt::format("n{}", number));
    seek(fmt::format("slow://n{}", number));
  }
  network.names.clear();
  run_for(3s);
  const auto open_queries = [&] {
    return static_cast<std::size_t>(
        std::ranges::count_if(network.queries, [](const auto& query) { return query->answer() == nullptr; }));
  };
  CHECK(open_queries() == Resolver::max_queries / 2);

  add_working(first);
  say("node", Names{"192.0.2.1"});
  start_server();
  seek("slow://node");
  CHECK(links() == Names{"eth>192.0.2.1"});

  for (int number = 0; number < 100; ++number) test::must(client->peers().lookup(fmt::format("slow://m{}", number)));
  CHECK(open_queries() == Resolver::max_queries);
}

TEST_CASE_METHOD(WithNames, "only the latest of the names that nobody uses are remembered") {
  Resolver& resolver = client->resolver();
  say("used", Names{"192.0.2.1"});
  seek("slow://used");
  for (std::size_t number = 0; number <= Resolver::max_unwatched; ++number) {
    resolver.remember(fmt::format("n{}", number), Names{"192.0.2.1"});
  }
  CHECK(!resolver.has_hosts("n0"));
  CHECK(resolver.has_hosts("n1"));
  CHECK(resolver.has_hosts("used"));
}

TEST_CASE_METHOD(WithNames, "a peer that was looked up by name keeps its id when it tells of that address") {
  add_working(first);
  start_server();
  say("node", Names{"192.0.2.2"});
  const PeerId named = test::must(client->peers().lookup("slow://node"));
  seek("slow://192.0.2.1");
  add_silent(second);
  run_for(1500ms);
  REQUIRE(entry().live_channel() != nullptr);
  CHECK(client->peers().find(named)->live_channel() == entry().live_channel());
}

TEST_CASE_METHOD(WithNames, "trials fail at once for a name that does not resolve") {
  deny("node");
  const Options options{.methods = {"slow"}, .auth = Auth::none};
  CHECK(test::error_of(run_trials(options, client_host, "slow://node", {})).message ==
        "cannot reach slow://node: there is no node");
}

// ---- Listening ----

TEST_CASE_METHOD(WithNames, "opening fails if no address is there yet") {
  network.lacking = {"192.0.2.1"};
  deny("node");
  const auto [listen, cause] = GENERATE(table<std::string, std::string>(
      {{"slow://192.0.2.1", "lacks 192.0.2.1"}, {"slow://node,slow://192.0.2.1", "slow://node:1: there is no node"}}));
  const Error error = test::error_of(server_host.try_open({.listen = listen}));
  CHECK(error.code == Errc::unreachable);
  CHECK_THAT(error.message, Contains(cause));
}

TEST_CASE_METHOD(WithNames, "addresses and names that come late are served, with one warning each meanwhile") {
  network.lacking = {"192.0.2.2", "192.0.2.3"};
  deny("node");
  server = server_host.open_engine({.listen = "slow://192.0.2.1,slow://192.0.2.2,slow://node:7"});
  run_for(10s);
  CHECK(listening() == "slow://192.0.2.1:1");
  CHECK(server_host.warnings.size() == 2);

  network.lacking.erase("192.0.2.2");
  say("node", Names{"192.0.2.3", "192.0.2.4"});
  run_for(10s);
  CHECK(listening() == "slow://192.0.2.1:1,slow://192.0.2.2:1,slow://192.0.2.4:7");
  CHECK(server_host.warnings.size() == 3);

  network.lacking.clear();
  say("node", Names{"192.0.2.3", "192.0.2.4", "192.0.2.5"});
  run_for(10s);
  CHECK_THAT(listening(), Catch::EndsWith("slow://192.0.2.4:7,slow://192.0.2.3:7,slow://192.0.2.5:7"));
  CHECK(server_host.warnings.size() == 3);
}

TEST_CASE_METHOD(WithNames, "the host's own name on loopback is served everywhere, but only with a secret") {
  std::array<char, 256> own{};
  REQUIRE(gethostname(own.data(), own.size() - 1) == 0);
  const std::string own_name = own.data();
  struct Case {
    std::string name;
    std::string address;
    bool has_secret;
    std::string served;
    std::size_t warnings;
  };
  const bool is_nameless = own_name.starts_with("localhost");
  const Case one = GENERATE_COPY(
      Case{"node", "127.0.1.1", true, "*", 0}, Case{"node", "127.0.1.1", false, "127.0.1.1", 1},
      Case{"node", "127.0.0.5", true, "127.0.0.5", 1}, Case{"localhost", "127.0.1.1", true, "127.0.1.1", 0},
      Case{"127.0.1.1", "127.0.1.1", true, "127.0.1.1", 0},
      Case{own_name, "127.0.0.1", true, is_nameless ? "127.0.0.1" : "*", 0});
  say(one.name, Names{one.address});
  server = server_host.open_engine({.listen = "slow://" + one.name, .secret_file = one.has_secret ? secret : ""});
  run_for(3s);
  CHECK(listening() == "slow://" + one.served + ":1");
  CHECK(server_host.warnings.size() == one.warnings);
}

TEST_CASE_METHOD(WithNames, "the host's own name on loopback covers the other addresses with its port") {
  say("node", Names{"127.0.1.1"});
  server =
      server_host.open_engine({.listen = "slow://192.0.2.1,slow://192.0.2.1:7,slow://node", .secret_file = secret});
  CHECK(listening() == "slow://*:1,slow://192.0.2.1:7");
}

// ---- A forwarded port ----

/// The server has only the inner address, and the client dials the outer one.
struct Forwarded : WithNames {
  void forward(const std::string& outer, const std::string& reachable_at) {
    network.routes.push_back({"eth", {"slow", outer, 9}});
    network.working.insert("eth>" + outer);
    network.forwarded.emplace(outer, first.remote);
    add_silent(first);
    server = server_host.open_engine({.listen = "slow://*", .secret_file = secret, .reachable_at = reachable_at});
    client = client_host.open_engine({.secret_file = secret});
    run_for(20ms);
    seek("slow://" + outer + ":9");
  }
};

TEST_CASE_METHOD(Forwarded, "a listener accepts a proof for an address in reachable_at, and for no other") {
  say("door", Names{"198.51.100.1"});
  say("own", Names{"127.0.1.1"});
  const auto [outer, reachable_at, is_accepted] = GENERATE(table<std::string, std::string, bool>({
      {"198.51.100.1", "slow://198.51.100.1:9", true},
      {"198.51.100.1", "other://a:1,slow://door:9", true},
      {"127.0.1.1", "slow://127.0.1.1:9", true},
      {"198.51.100.1", "", false},
      {"198.51.100.1", "slow://door", false},
      {"198.51.100.1", "fast://door:9", false},
      {"198.51.100.2", "slow://door:9", false},
      {"127.0.1.1", "slow://own:9", false},
  }));
  CAPTURE(outer, reachable_at);
  forward(outer, reachable_at);
  run_for(1s);
  CHECK(links().size() == (is_accepted ? 1 : 0));
  if (is_accepted) return;
  CHECK(first_error().code == Errc::authentication);
  CHECK_THAT(first_error().message, Contains("BMI_REACHABLE_AT") && Contains("slow://192.0.2.1:1"));
}

TEST_CASE_METHOD(Forwarded, "a dialler waits, and is not admitted, while the listener cannot resolve reachable_at") {
  lose_name_server("door");
  forward("198.51.100.1", "slow://door:9");
  run_for(5s);
  CHECK(links().empty());
  CHECK(completions.empty());
  CHECK_THAT(server_host.warnings.at(0), Contains("nobody knows door"));
  say("door", Names{"198.51.100.1"});
  run_for(2s);
  CHECK(links().size() == 1);
}

TEST_CASE_METHOD(Forwarded, "an address that a name in reachable_at has lost is accepted no more") {
  say("door", Names{"198.51.100.1"});
  forward("198.51.100.1", "slow://door:9");
  REQUIRE(links().size() == 1);
  client->release(peer);
  say("door", Names{"198.51.100.2"});
  run_for(31s);
  completions.clear();
  seek("slow://198.51.100.1:9");
  run_for(1s);
  CHECK(first_error().code == Errc::authentication);
}

TEST_CASE_METHOD(Forwarded, "reachable_at takes only addresses that can be dialled") {
  const std::string wrong = GENERATE("door", "slow://*", "slow://door:0");
  const Error error = test::error_of(server_host.try_open({.listen = "slow://*", .reachable_at = wrong}));
  CHECK(error.code == Errc::invalid_argument);
  CHECK_THAT(error.message, Contains("reachable_at"));
}

TEST_CASE_METHOD(Forwarded, "a program that stays silent at the inner address does not delay a reconnection") {
  forward("198.51.100.1", "slow://198.51.100.1:9");
  network.working.insert("eth>192.0.2.1");
  network.before_client_polls = [this] {
    for (Socket* socket : network.sockets)
      socket->is_held = socket->route == "eth>192.0.2.1" && socket->role == Role::listener;
  };
  network.holds_new_sockets = true;
  network.failing.emplace("eth>198.51.100.1", Errc::unreachable);
  cut("eth>198.51.100.1");
  run_for(1s);
  REQUIRE(std::ranges::any_of(entry().dialler->paths(), &Path::has_open_dial));
  network.failing.clear();
  network.working.insert("eth>198.51.100.1");
  run_for(500ms);
  CHECK(links() == Names{"eth>198.51.100.1"});
}

TEST_CASE_METHOD(Forwarded, "an inner address is not taken for that of another peer") {
  // The two ends must differ in their host, as they would across a real forward.
  forward("198.51.100.1", "slow://198.51.100.1:9");
  entry().live_channel()->ends.same_host = false;
  const PeerId neighbour = test::must(client->peers().lookup("slow://own_inner"));
  network.advertised.push_back({"slow", "own_inner", 1});
  run_for(1500ms);
  REQUIRE(entry().dialler->known().back() == network.advertised.back());
  CHECK(client->peers().find(neighbour)->live_channel() == nullptr);
}

}  // namespace
}  // namespace two_hosts
