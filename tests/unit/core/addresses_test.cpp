// What a listener tells its peers of its addresses, and what they make of it.
#include "unit/core/two_hosts.hpp"

namespace two_hosts {
namespace {

TEST_CASE_METHOD(TwoHosts, "a host in a method's own form is listened on and looked up as it stands") {
  server = server_host.open_engine({.listen = "fast://own_a:7"});
  CHECK(to_string(server->methods().listening()) == "fast://own_a:7");
  const PeerId other = test::must(server->peers().lookup("fast://own_b"));
  CHECK(to_string(server->peers().find(other)->dialler->known()) == "fast://own_b:1");
  CHECK(network.queries.empty());
}

TEST_CASE_METHOD(TwoHosts, "an advertisement keeps a method's own hosts, and no names") {
  start_server();
  const auto read = server->methods().read_advertisement(
      "fast://own_a:1,fast://own_b,fast://name:1,other://own_c:1,slow://192.0.2.1:1,", GENERATE(false, true));
  CHECK(to_string(read) == "fast://own_a:1,slow://192.0.2.1:1");
}

TEST_CASE_METHOD(TwoHosts, "the room that one method leaves in the advertisement goes to another") {
  // With its comma, each address takes 60 bytes, so 30 fit.
  const auto [fast, slow, fast_told, slow_told] = GENERATE(table<int, int, int, int>(
      {{28, 2, 28, 2}, {2, 28, 2, 28}, {40, 2, 28, 2}, {2, 40, 2, 28}, {40, 40, 15, 15}, {40, 0, 30, 0}}));
  for (const auto& [method, count] : {std::pair("fast", fast), std::pair("slow", slow)}) {
    for (int port = 0; port < count; ++port) network.advertised.push_back({method, fmt::format("own_{:046}", port), 1});
  }
  start_server();
  const auto told = server->methods().read_advertisement(server->methods().advertisement(), true);
  CHECK(std::ranges::count(told, "fast", &Address::method) == fast_told);
  CHECK(std::ranges::count(told, "slow", &Address::method) == slow_told);
}

TEST_CASE_METHOD(TwoHosts, "a connected peer hears of a new address, and dials it") {
  add_working({"eth", {"slow", "own_eth", 1}});
  start("slow://own_eth");
  run_for(5s);
  add_working({"hca", {"fast", "own_new", 1}});
  run_for(1500ms);
  CHECK(links() == Names{"eth>own_eth", "hca>own_new"});
}

TEST_CASE_METHOD(TwoHosts, "a late welcome does not bring back the addresses of its time") {
  add_working({"a", {"fast", "own_a", 1}});
  add_working({"b", {"fast", "own_b", 1}});
  start("fast://own_a");
  server_polls = false;
  offer_bulk();
  // The server answers the hello, and then the proof; the client does not read the second answer yet.
  const auto poll = [](Engine& engine) {
    for (int round = 0; round < 4; ++round) (void)engine.test({});
  };
  poll(*server);
  poll(*client);
  for (Socket* socket : network.sockets) socket->is_held = socket->route == "b>own_b" && socket->role == Role::dialler;
  server_polls = true;
  network.advertised.push_back({"slow", "own_new", 1});
  run_for(1500ms);
  REQUIRE(links() == Names{"a>own_a"});

  for (Socket* socket : network.sockets) socket->is_held = false;
  run_for(0s);
  REQUIRE(links() == Names{"a>own_a", "b>own_b"});
  CHECK(entry().dialler->known() == network.advertised);
}

TEST_CASE_METHOD(TwoHosts, "the addresses of a listener that has restarted replace its old ones") {
  add_working({"eth", {"slow", "own_eth", 1}});
  add_working({"hca", {"fast", "own_old", 1}});
  start("slow://own_eth");
  server.reset();
  cut("hca>own_old");
  network.advertised.pop_back();
  add_working({"hca", {"fast", "own_new", 1}});
  start_server();
  run_for(1s);
  REQUIRE(completions.at(0).error.value().code == Errc::peer_lost);
  await_message();
  run_for(0s);
  CHECK(links() == Names{"eth>own_eth", "hca>own_new"});
}

}  // namespace
}  // namespace two_hosts
