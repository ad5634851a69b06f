#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <filesystem>
#include <thread>

#include "lab/adapter/harness.hpp"
#include "support/process.hpp"

namespace conformance {
namespace {

std::ptrdiff_t open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

/// The body of a child: `count` contexts each send one message to `address`, and then keep quiet.
[[noreturn]] void be_quiet_peers(const std::string& address, std::size_t count, int started) try {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
  bmi::Options patient = dialler_options();
  patient.timeout = 10min;
  std::vector<bmi::Context> contexts;
  while (contexts.size() < count) contexts.push_back(must(bmi::Context::open(patient)));
  std::array<bmi::Completion, 1> completion;
  for (std::size_t round = 0;; ++round) {
    for (bmi::Context& context : contexts) {
      if (round == 0) must(context.post_unexpected(must(context.lookup(address)), Tag{1}, {}));
      if (context.test(completion) == 1 && completion[0].error) _exit(1);
      if (round == 0 && &context == &contexts[count / 8]) close(started);
    }
    std::this_thread::sleep_for(20ms);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "the quiet peers failed: %s\n", error.what());
  _exit(1);
}

}  // namespace

TEST_CASE("256 clients connect at once, some early, and each then holds at most 16 KiB of buffers") {
  constexpr std::size_t clients = 256;
  bmi::Options listens = listener_options();
  listens.listen = to_string(must(bmi::Context::open(listens)).addresses());
  std::array<int, 2> started{};
  REQUIRE(pipe(started.data()) == 0);
  const pid_t child = fork();  // Its memory is then not counted with ours.
  if (child == 0) be_quiet_peers(listens.listen, clients, started[1]);
  const std::shared_ptr<void> reaper(nullptr, [child](void*) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  });
  close(started[1]);
  CHECK(read(base::Descriptor(started[0]).get(), started.data(), 1) == 0);

  Cluster cluster;
  Node& listener = cluster.add(listens);
  // One emulated processor serves them all, so the wait's limit is on each client, not on the crowd.
  for (std::size_t heard = 1; heard <= clients; ++heard)
    cluster.run_until([&] { return listener.arrivals.size() >= heard; });
  CHECK(listener.arrivals.size() == clients);
  CHECK(listener->counters().peers == clients);
  const auto each = listener->counters().cache.pinned_bytes / clients;
  CAPTURE(each);
  CHECK((each <= 16 * kib || port_fact("shared_receive_queue") == "no"));
}

TEST_CASE("a dialler without the secret is never connected, so it can try no key") {
  const SecretFile right("right");
  const SecretFile wrong("wrong");
  Cluster cluster;
  Node& listener = cluster.add(with_secret(listener_options(), right));
  Node& stranger = cluster.add(GENERATE(true, false) ? with_secret(dialler_options(), wrong) : dialler_options());
  const Growth queue_pairs("queue_pairs");
  const End end{stranger, must(stranger->lookup(listener.address()))};
  const OpId hello = end.tell(1);
  long most = 0;
  cluster.run_until([&] {
    most = std::max(most, queue_pairs());
    return stranger.has_ended(hello);
  });
  CHECK(cluster.failure(end, hello) == Errc::authentication);
  CHECK(most == 1);  // The stranger's own.
}

TEST_CASE("a listener that changes its group after it has begun to listen takes clients, old and new", "[lab]") {
#ifdef __SANITIZE_ADDRESS__
  // librdmacm cannot free an id once the kernel refuses its channel. The model's twin of this case checks for ours.
  const __lsan::ScopedDisabler ids_are_lost;
#endif
  Cluster cluster;
  const Ends old = cluster.pair();
  const gid_t group = getegid();
  REQUIRE(setegid(group + 1) == 0);
  const std::shared_ptr<void> restorer(nullptr, [group](void*) { std::ignore = setegid(group); });
  cluster.exchange(cluster.connect(cluster.add(dialler_options()), old.to.node), mib);
  cluster.exchange(old, mib);
  cluster.run_until([&] { return old.to.node->arm(); });
}

TEST_CASE("2,000 clients come and go, and leave no memory, descriptor or queue pair behind") {
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  std::vector<Node*> clients(4);
  for (Node*& client : clients) client = &cluster.add(dialler_options());
  const Growth queue_pairs("queue_pairs");
  const auto visit = [&](std::size_t count) {
    for (; count > 0; count -= clients.size()) {
      std::vector<End> ends;
      for (Node* client : clients)
        (void)ends.emplace_back(End{*client, must((*client)->lookup(listener.address()))}).tell(1);
      cluster.run_until([&] { return listener.arrivals.size() == clients.size(); });
      for (const End& end : ends) end.node->release(end.peer);
      cluster.run_until([&] { return listener.arrivals.size() == 2 * clients.size() && queue_pairs() == 0; });
      listener.arrivals.clear();
      for (Node* client : clients) client->completions.clear();
    }
  };
  visit(100);
  const auto descriptors = open_descriptors();
  const auto heap_bytes = mallinfo2().uordblks;
  const auto pinned_bytes = listener->counters().cache.pinned_bytes;
  visit(1900);
  CHECK(open_descriptors() == descriptors);
  CHECK(mallinfo2().uordblks <= heap_bytes + 32 * kib);
  CHECK(listener->counters().cache.pinned_bytes == pinned_bytes);
  CHECK(listener->counters().peers == 0);
}

TEST_CASE("a handshake that is cut short at any byte harms neither the listener nor its other client") {
  Cluster cluster;
  const Ends bystander = cluster.pair();
  Node& listener = bystander.to.node;
  Node& dialler = cluster.add(dialler_options());
  const Growth queue_pairs("queue_pairs");
  // The dialler's greeting is the first send, and its proof the third.
  const long skipped = GENERATE(0, 2);
  for (long bytes = 0; bytes < 100; ++bytes) {
    verbs_spy_cut(skipped, bytes);
    const End from{dialler, must(dialler->lookup(listener.address()))};
    const bool arrived = !cluster.await(from, from.tell(1)).error;
    if (arrived) (void)cluster.next_arrival(listener);
    dialler->release(from.peer);
    if (arrived) CHECK(cluster.next_arrival(listener).departure);
    cluster.run_until([&] { return queue_pairs() == 0; });
  }
  CHECK(listener->counters().peers == 1);
  cluster.exchange(bystander, mib);
}

TEST_CASE("an adapter that is removed in mid-transfer costs nothing, and is used again when it returns", "[lab]") {
  Cluster cluster;
  const Ends pair = pair_on_every_rail(cluster);
  const Ends ends = GENERATE(false, true) ? pair : Ends{pair.to, pair.from};
  const std::string driver = port_fact("link_layer") == "Ethernet (iWARP)" ? "siw" : "rxe";
  const auto second_rail = [&] {
    const auto rails = ends.to.node->counters().rails;
    return *std::ranges::find(rails, driver + "1", &bmi::RailCounters::device);
  };
  const auto rdma = [&](const std::vector<std::string>& command) {
    test::Process process(command);
    // The removal ends only once every user has let go.
    cluster.run_until([&] {
      cluster.exchange(ends, mib);
      return !process.is_running();
    });
    REQUIRE(process.wait().status == 0);
  };
  rdma({"rdma", "link", "delete", driver + "1"});
  cluster.exchange(ends, mib);
  CHECK(second_rail().errors == 1);
  CHECK_THAT(ends.to.node.warnings.at(0), Catch::Contains(driver + "1 is down"));

  rdma({"rdma", "link", "add", driver + "1", "type", driver, "netdev", "eth1"});
  cluster.run_until([&] { return second_rail().links == 1; });
  const auto before = second_rail().bytes_received;
  cluster.exchange(ends, 2 * mib);
  CHECK(second_rail().bytes_received > before);
}

TEST_CASE("giving up on a listener that is not polling does not hold up the dialler") {
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  Node& dialler = cluster.add(dialler_options());
  const Growth queue_pairs("queue_pairs");
  listener.paused = true;
  const End from{dialler, must(dialler->lookup(listener.address()))};
  const OpId hello = from.tell(1);
  // The first shows only if the dialler polls while the driver still holds its request.
  const bool iwarp = port_fact("link_layer") == "Ethernet (iWARP)";
  const std::string words = iwarp ? "request for a connection has had no answer" : "no answer for";
  cluster.run_until([&] { return dialler->pending().at(0).waiting_for.find(words) != std::string::npos; });
  listener.paused = false;
  cluster.finish(from, hello);
  cluster.run_until([&] { return queue_pairs() == 2; });
}

TEST_CASE("when the only adapter is removed in mid-transfer, each operation ends once", "[lab]") {
  const std::string driver = port_fact("link_layer") == "Ethernet (iWARP)" ? "siw" : "rxe";
  bmi::Options options = dialler_options();
  options.devices = driver + "1";
  options.timeout = 5s;
  Cluster cluster;
  Node& dialler = cluster.add(options);
  options.listen = "ib://198.51.100.1:0";
  const Ends ends = cluster.connect(dialler, cluster.add(options));
  // Far more than can move before the removal.
  const std::vector<bmi::ConstBytes> from(4096, cluster.pattern(mib, 1));
  const std::vector<bmi::Bytes> into(4096, cluster.room(mib));
  const OpId receive = must(ends.to.node->post_receive_list(ends.to.peer, Tag{1}, into));
  const OpId send = must(ends.from.node->post_send_list(ends.from.peer, Tag{1}, from));
  cluster.run_until([&] { return total(ends.to.node, &bmi::RailCounters::bytes_received) > mib; });

  test::Process removal({"rdma", "link", "delete", options.devices});
  cluster.run_until([&] { return !removal.is_running(); });
  CHECK(cluster.await(ends.from, send).error);
  CHECK(cluster.await(ends.to, receive).error);
  REQUIRE(test::run({"rdma", "link", "add", options.devices, "type", driver, "netdev", "eth1"}).status == 0);
  (void)pair_on_every_rail(cluster);  // Later cases need it up.
}

}  // namespace conformance
