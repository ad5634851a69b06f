// Many peers, many ways to name one, and too few descriptors.
#include <malloc.h>
#include <sys/resource.h>

#include <iterator>
#include <set>
#include <sstream>
#include <thread>

#include "support/process.hpp"
#include "transport/raw_peer.hpp"

namespace conformance {
namespace {

std::size_t heap_bytes() { return mallinfo2().uordblks; }

/// User and system time, in hundredths of a second.
long processor_ticks(const test::Process& process) {
  const std::string line = test::read_file("/proc/" + std::to_string(process.pid()) + "/stat");
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> words{std::istream_iterator<std::string>(fields), {}};
  return std::stol(words.at(11)) + std::stol(words.at(12));
}

TEST_CASE("names, IPv4 and IPv6 reach a listener") {
  const std::string method = GENERATE("tcp", "shm");
  const auto [listens_on, dialled] = GENERATE(table<std::string, std::string>({{"localhost", "localhost"},
                                                                               {"127.0.0.1", "localhost"},
                                                                               {"127.0.0.1", "127.0.0.1"},
                                                                               {"[::1]", "[::1]"},
                                                                               {"[::1]", "[0:0:0:0:0:0:0:1]"}}));
  CAPTURE(method, listens_on, dialled);
  Cluster cluster;
  Node& listener = cluster.add({.listen = method + "://" + listens_on + ":0", .methods = {method}});
  Node& dialler = cluster.add({.methods = {method}});
  const std::string port = std::to_string(listener->addresses().front().port.value());
  const End from{dialler, must(dialler->lookup(method + "://" + dialled + ":" + port))};
  cluster.finish(from, from.tell(7));
  CHECK(cluster.next_arrival(listener).tag == Tag{7});
}

// The sanitizer's own check of a virtual call needs a descriptor.
#ifndef __SANITIZE_ADDRESS__
TEST_CASE("a listener that is out of descriptors keeps its addresses") {
  auto server = must(bmi::Context::open({.listen = "tcp://*:0", .methods = {"tcp"}, .timeout = 80ms}));
  const std::vector<bmi::Address> before = server.addresses();
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  (void)server.wait({}, 50ms);
  const std::vector<bmi::Address> meanwhile = server.addresses();
  setrlimit(RLIMIT_NOFILE, &usual);
  CHECK(to_string(meanwhile) == to_string(before));
}
#endif

TEST_CASE("256 clients connect at once, half of them before the server is up") {
  allow_many_descriptors();
  const std::string method = GENERATE("tcp", "shm");
  const std::string address = Node({.listen = method + "://127.0.0.1:0", .methods = {method}}).address();
  Cluster cluster;
  std::vector<std::pair<End, OpId>> hellos;
  const auto add_clients_up_to = [&](std::size_t count) {
    while (hellos.size() < count) {
      Node& client = cluster.add({.methods = {method}, .timeout = test::patience});
      const End end{client, must(client->lookup(address))};
      hellos.emplace_back(end, end.tell(hellos.size()));
    }
  };
  add_clients_up_to(128);
  cluster.run_for(50ms);
  Node& server = cluster.add({.listen = address, .methods = {method}});
  add_clients_up_to(256);
  std::set<Tag> heard;
  for (const auto& [end, hello] : hellos) {
    cluster.finish(end, hello);
    heard.insert(cluster.next_arrival(server).tag);
  }
  CHECK(heard.size() == 256);
  CHECK(server->counters().peers == 256);
}

TEST_CASE("2,000 clients come and go, and leave no memory and no descriptor behind") {
  const std::string method = GENERATE("tcp", "shm");
  auto server = must(bmi::Context::open({.listen = method + "://127.0.0.1:0", .methods = {method}, .timeout = 2s}));
  const auto serve = [&] {
    (void)server.test({});
    std::size_t messages = 0;
    while (const auto arrival = server.take_arrival()) messages += arrival->departure ? 0U : 1U;
    return messages;
  };
  const auto come_and_go = [&](int clients) {
    for (int count = 0; count < clients; ++count) {
      auto client = must(bmi::Context::open({.methods = {method}}));
      must(client.post_unexpected(must(client.lookup(to_string(server.addresses()))), {}, {}));
      while (serve() == 0) (void)client.test({});
      (void)client.close(0s);  // With no goodbye, as if it had died.
    }
    test::wait_until("the server to forget its clients", [&] { return serve() == 0 && server.counters().peers == 0; });
  };
  const std::size_t descriptors = open_descriptors();
  come_and_go(200);
  const std::size_t heap = heap_bytes();
  come_and_go(2000);
  CHECK(open_descriptors() == descriptors);
  CHECK(heap_bytes() < heap + 64 * kib);  // Tables keep the size that the largest crowd gave them.
}

TEST_CASE("a server that has run out of descriptors sleeps, and serves again once it has some") {
  static constexpr rlim_t allowed = 40;
  const test::Setup few_descriptors{.environment = {"BMI_METHODS=tcp"}, .before = [] {
                                      const rlimit files{allowed, allowed};
                                      setrlimit(RLIMIT_NOFILE, &files);
                                    }};
  test::Process server({test::program("bmi-perf"), "--listen", "tcp://127.0.0.1:0"}, few_descriptors);
  const std::string address = server.ready();
  const std::vector<std::string> run{test::program("bmi-perf"), address, "--size", "1MiB", "--iterations", "5"};
  REQUIRE(test::run(run).status == 0);
  {
    std::vector<base::Descriptor> crowd;
    while (crowd.size() < 2 * allowed) crowd.push_back(connect_socket(address));
    const std::string last = "/proc/" + std::to_string(server.pid()) + "/fd/" + std::to_string(allowed - 1);
    test::wait_until("the server to run out", [&] { return std::filesystem::is_symlink(last); });
    const long before = processor_ticks(server);
    std::this_thread::sleep_for(1s);
    CHECK(processor_ticks(server) - before < 20);
  }
  CHECK(test::run(run).status == 0);
}

}  // namespace
TEST_CASE("a server that vanishes in silence is reported, and the same id reaches its successor", "[.isolated]") {
  const auto nft = [](const std::string& rules) { REQUIRE(test::run({"nft", rules}).status == 0); };
  Cluster cluster;
  Node& first = cluster.add({.listen = "tcp://127.0.0.1:0", .methods = {"tcp"}});
  const std::string address = first.address();
  const End from = cluster.connect(cluster.add({.methods = {"tcp"}, .timeout = 4s}), first).from;
  const OpId orphan = from.receive(1, {});
  nft("add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }");
  first.paused = true;
  (void)first->close(0s);
  const auto vanished = bmi::Clock::now();
  const auto error = cluster.await(from, orphan).error;
  CHECK(bmi::Clock::now() - vanished < 8s);  // The timeout, and as much again for a loaded machine.
  nft("delete table inet cut");
  REQUIRE(error);
  CHECK(error->code == Errc::peer_lost);
  CHECK_THAT(error->message, Catch::Contains(address));

  Node& second = cluster.add({.listen = address, .methods = {"tcp"}});
  cluster.finish(from, from.tell(2));
  cluster.exchange({from, {second, cluster.next_arrival(second).peer}}, mib);
}

TEST_CASE("a message, an operation or a peer past its limit is refused by name") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  const bmi::ConstBytes never_read(cluster.room(1).data(), bmi::max_message_bytes + 1);
  CHECK(test::error_of(from.node->post_send(from.peer, Tag{1}, never_read)).code == Errc::limit);

  std::size_t posted = 0;
  while (posted <= bmi::max_pending_operations && to.node->post_receive(to.peer, Tag{1}, {})) ++posted;
  CHECK(posted == bmi::max_pending_operations);
  CHECK_THAT(test::error_of(to.node->post_receive(to.peer, Tag{1}, {})).message, Catch::Contains("1048576 operations"));

  Node& crowded = cluster.add({.methods = {"tcp"}});
  const auto look_up = [&](std::size_t number) {  // A lookup dials nothing.
    return crowded->lookup("tcp://127.0.0." + std::to_string(1 + number / 1000) + ":" +
                           std::to_string(1 + number % 1000));
  };
  for (std::size_t count = 0; count < bmi::max_peers; ++count) must(look_up(count));
  CHECK_THAT(test::error_of(look_up(bmi::max_peers)).message, Catch::Contains("65536 peers"));
}

}  // namespace conformance
