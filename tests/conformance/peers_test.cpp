#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>

#include "conformance/harness.hpp"

namespace conformance {

TEST_CASE("peers that hold one secret talk, however it was saved") {
  const SecretFile plain("open sesame");
  const SecretFile edited("\xef\xbb\xbfopen sesame\r\n");
  Cluster cluster;
  Node& listener = cluster.add(with_secret(listener_options(), plain));
  cluster.exchange(cluster.connect(cluster.add(with_secret(dialler_options(), edited)), listener), 100 * kib);
}

TEST_CASE("a sibling keeps a secret whose file has changed, listens nowhere, and is a peer of its own") {
  const SecretFile secret("open sesame");
  Cluster cluster;
  Node& listener = cluster.add(with_secret(listener_options(), secret));
  Node& first = cluster.add(with_secret(listener_options(), secret));
  std::filesystem::resize_file(secret.path, 4);
  Node& sibling = cluster.add_sibling(first);
  CHECK(sibling->addresses().empty());
  cluster.exchange(cluster.connect(first, listener), 100 * kib);
  const Ends ends = cluster.connect(sibling, listener);
  CHECK(listener->counters().peers == 2);
  must(cluster.close(first));
  cluster.exchange(ends, 100 * kib);
}

TEST_CASE("a wrong or missing secret fails at once, and the listener hears no message") {
  const SecretFile right("right");
  const SecretFile wrong("wrong");
  const auto [listener_has, dialler_has] = GENERATE(table<bool, bool>({{true, true}, {true, false}, {false, true}}));
  bmi::Options listens = listener_options();
  bmi::Options dials = dialler_options();
  listens.auth = dials.auth = bmi::Auth::none;
  Cluster cluster;
  Node& listener = cluster.add(listener_has ? with_secret(listens, right) : listens);
  Node& dialler = cluster.add(dialler_has ? with_secret(dials, wrong) : dials);
  const End end{dialler, must(dialler->lookup(listener.address()))};
  const bmi::OpId told = end.tell(1);
  CHECK(cluster.failure(end, told) == Errc::authentication);
  CHECK_THAT(dialler.completions.at(told).error->message,
             Catch::Contains(dialler_has ? wrong.path : "BMI_SECRET_FILE"));
  CHECK(listener.arrivals.empty());
  CHECK(listener->counters().peers == 0);
  REQUIRE(listener.warnings.size() == 1);
  CHECK_THAT(listener.warnings.front(), Catch::Contains(listener_has ? right.path : "BMI_SECRET_FILE"));
}

TEST_CASE("a listener that names no secret still turns strangers away") {
  bmi::Options stranger = dialler_options();
  stranger.auth = bmi::Auth::none;
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  Node& dialler = cluster.add(stranger);
  const End end{dialler, must(dialler->lookup(listener.address()))};
  CHECK(cluster.failure(end, end.tell(1)) == Errc::authentication);
  CHECK(listener.arrivals.empty());
}

TEST_CASE("peers that both ask for no secret talk") {
  bmi::Options listens = listener_options();
  bmi::Options dials = dialler_options();
  listens.auth = dials.auth = bmi::Auth::none;
  Cluster cluster;
  Node& listener = cluster.add(listens);
  cluster.exchange(cluster.connect(cluster.add(dials), listener), 100 * kib);
}

TEST_CASE("a peer that never comes up fails its operations by name") {
  Cluster cluster;
  Node& gone = cluster.add(listener_options());
  const std::string address = gone.address();
  must(cluster.close(gone));
  bmi::Options impatient = dialler_options();
  impatient.timeout = 300ms;
  Node& dialler = cluster.add(impatient);
  const End end{dialler, must(dialler->lookup(address))};
  const auto error = cluster.await(end, end.tell(1)).error;
  REQUIRE(error);
  CHECK(error->code == Errc::unreachable);
  CHECK_THAT(error->message, Catch::Contains(address));
}

TEST_CASE("a looked-up id works again once its peer is back, even if it is used before then") {
  Cluster cluster;
  Node& first = cluster.add(listener_options());
  bmi::Options again = listener_options();
  // An ib address that names a port by its GID is made anew by each listener, so no successor can have it.
  std::vector<bmi::Address> lasting = first->addresses();
  std::erase_if(lasting, [](const bmi::Address& address) { return address.host.starts_with("gid_"); });
  if (lasting.empty()) return;
  bmi::Address same = must(bmi::parse_addresses(again.listen)).front();
  same.port = lasting.front().port;
  again.listen = to_string(same);
  const End from = cluster.connect(cluster.add(dialler_options()), first).from;
  const OpId orphan = from.receive(1, {});
  must(cluster.close(first));
  CHECK(cluster.failure(from, orphan) == Errc::peer_lost);

  const OpId early = from.tell(2);
  cluster.run_for(50ms);
  Node& second = cluster.add(again);
  cluster.finish(from, early);
  cluster.exchange({from, {second, cluster.next_arrival(second).peer}}, 100 * kib);
}

TEST_CASE("what was sent before a close is still received, and then the peer's departure frees it") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  to.node.takes_arrivals = false;
  (void)from.tell(1);
  cluster.finish(from, from.send(2, cluster.pattern(kib, 2)));
  must(cluster.close(from.node));
  to.node.takes_arrivals = true;
  CHECK(cluster.next_arrival(to.node).tag == Tag{1});
  CHECK(cluster.next_arrival(to.node).departure);

  Data& got = cluster.room(kib);
  cluster.finish(to, to.receive(2, got));
  CHECK(test::holds(got, 2));
  CHECK(cluster.failure(to, to.receive(2, got)) == Errc::peer_lost);
  to.node->release(to.peer);
  CHECK(to.node->counters().peers == 0);
  CHECK(to.node.warnings.empty());
}

TEST_CASE("close() reports a completed send that was never acknowledged") {
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  bmi::Options impatient = dialler_options();
  impatient.timeout = 2s;
  const End from = cluster.connect(cluster.add(impatient), listener).from;
  listener.paused = true;
  cluster.finish(from, from.send(1, cluster.room(8)));
  CHECK_THAT(test::error_of(cluster.close(from.node)).message, Catch::Contains("not acknowledged"));
}

TEST_CASE("closing with work in flight ends each operation once, on both sides") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  const End& closer = GENERATE(false, true) ? from : to;
  std::vector<OpId> sends;
  std::vector<OpId> receives;
  for (std::uint64_t tag = 0; tag < 4; ++tag) {
    sends.push_back(from.send(tag, cluster.pattern(4 * mib, tag)));
    receives.push_back(to.receive(tag, cluster.room(4 * mib)));
  }
  cluster.run_until([&node = to.node] { return node->counters().rails.front().bytes_received > 100 * kib; });
  (void)cluster.close(closer.node);
  CHECK(closer.node->counters().operations == 0);
  CHECK(cluster.await(from, sends.back()).error);
  CHECK(cluster.await(to, receives.back()).error);
  for (std::size_t index = 0; index < sends.size(); ++index) {
    CHECK((cluster.await(from, sends[index]).error || !cluster.await(to, receives[index]).error));
  }
  CHECK_FALSE(closer.node->post_send(closer.peer, Tag{1}, {}));
}

TEST_CASE("a released peer is disconnected, and can be looked up anew") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  const OpId pending = from.receive(1, {});
  from.node->release(from.peer);
  CHECK(cluster.failure(from, pending) == Errc::cancelled);
  CHECK(cluster.next_arrival(to.node).departure);
  CHECK_FALSE(from.node->peer_name(from.peer));
  CHECK(to.node->counters().peers == 0);
  cluster.exchange(cluster.connect(from.node, to.node), 100 * kib);
}

TEST_CASE("two listeners that dial each other at once each hear on the id that they looked up") {
  Cluster cluster;
  Node& a = cluster.add(listener_options());
  Node& b = cluster.add(listener_options());
  const End a_to_b{a, must(a->lookup(b.address()))};
  const End b_to_a{b, must(b->lookup(a.address()))};
  (void)a_to_b.tell(1);
  if (GENERATE(false, true)) cluster.run_until([&] { return !b.arrivals.empty(); });
  (void)b_to_a.tell(2);
  CHECK(cluster.next_arrival(a).peer == a_to_b.peer);
  CHECK(cluster.next_arrival(b).peer == b_to_a.peer);
  cluster.exchange({a_to_b, b_to_a}, 2 * mib);
  cluster.exchange({b_to_a, a_to_b}, 2 * mib);
}

TEST_CASE("what a looked-up peer sent is still received, in order, after it has connected anew") {
  Cluster cluster;
  Node& a = cluster.add(listener_options());
  Node& b = cluster.add(listener_options());
  const End a_to_b{a, must(a->lookup(b.address()))};
  for (const std::size_t size : {1U, 2U, 3U}) {
    const End b_to_a{b, must(b->lookup(a.address()))};
    cluster.finish(b_to_a, b_to_a.send(1, cluster.room(size)));
    (void)b_to_a.tell(0);
    CHECK(cluster.next_arrival(a).peer == a_to_b.peer);
    if (size == 3) break;
    b->release(b_to_a.peer);
    CHECK(cluster.next_arrival(a).departure);
  }
  for (const std::size_t size : {1U, 2U, 3U}) CHECK(cluster.finish(a_to_b, a_to_b.receive(1, cluster.room(9))) == size);
}

TEST_CASE("an unexpected message that crosses a release is handed out, or its sender hears of the loss") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  from.node.paused = true;
  cluster.finish(to, to.send(1, {}));  // The release waits for this to be acknowledged.
  to.node->release(to.peer);
  (void)from.tell(2);
  const bool delivered = static_cast<bool>(cluster.close(from.node));
  CHECK(to.node.arrivals.size() >= (delivered ? 1U : 0U));
}

TEST_CASE("a context sends to its own address") {
  Cluster cluster;
  Node& node = cluster.add(listener_options());
  const Ends ends = cluster.connect(node, node);
  CHECK(ends.from.peer == ends.to.peer);
  cluster.exchange(ends, 10);
  cluster.exchange(ends, 2 * mib);
  must(cluster.close(node));
}

TEST_CASE("a peer that stops polling for several timeouts loses nothing") {
  bmi::Options listens = listener_options();
  bmi::Options dials = dialler_options();
  listens.timeout = dials.timeout = 2s;
  Cluster cluster;
  Node& listener = cluster.add(listens);
  const auto [a, b] = cluster.connect(cluster.add(dials), listener);
  Data& room = cluster.room(12 * mib);
  const OpId receive = b.receive(1, room);
  const OpId send = a.send(1, cluster.pattern(room.size(), 1));
  cluster.run_until([&] { return listener->counters().rails.front().bytes_received > 3 * mib; });
  listener.paused = true;
  std::vector<OpId> flood(200);
  const Data& filler = cluster.room(16 * kib);
  for (OpId& op : flood) op = a.send(2, filler);
  cluster.run_for(4500ms);
  listener.paused = false;
  cluster.finish(a, send);
  cluster.finish(b, receive);
  for (const OpId op : flood) cluster.finish(a, op);
  CHECK(test::holds(room, 1));
  CHECK(a.node.warnings.empty());
  CHECK(b.node.warnings.empty());
}

TEST_CASE("a fork in mid-transfer harms neither parent nor child") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  const bool execs = GENERATE(false, true);
  Data& room = cluster.room(8 * mib);
  const OpId receive = to.receive(1, room);
  const OpId send = from.send(1, cluster.pattern(room.size(), 1));
  cluster.run_until([&node = to.node] { return node->counters().rails.front().bytes_received > 100 * kib; });
  const pid_t child = fork();
  if (child == 0) {
    if (from.node->post_send(from.peer, Tag{2}, {}) || from.node->close()) _exit(1);
    if (execs) execl("/bin/true", "true", nullptr);
    _exit(0);
  }
  cluster.finish(from, send);
  cluster.finish(to, receive);
  CHECK(test::holds(room, 1));
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(to.node.warnings.empty());
}

TEST_CASE("try_peer() reaches any listener, whose program sees nothing") {
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  auto trying = std::async(std::launch::async,
                           [address = listener.address()] { return try_peer(dialler_options(), address, 20ms); });
  cluster.run_until([&] { return trying.wait_for(0s) == std::future_status::ready; });
  auto trials = must(trying.get());
  std::erase_if(trials, [](const bmi::Trial& trial) { return !trial.tried; });
  REQUIRE_FALSE(trials.empty());
  for (const auto& trial : trials) {
    if (trial.error) FAIL(trial.error->message);
    CHECK(trial.bytes_per_second > 0);
  }
  cluster.run_until([&] { return listener->counters().peers == 0; });
  CHECK(listener->counters().operations == 0);
  CHECK(listener.arrivals.empty());
  CHECK(listener.completions.empty());
}

TEST_CASE("a child keeps its bytes and drops its contexts, while its parent reuses the same buffers") {
  Cluster cluster;
  const Ends ends = cluster.pair(GENERATE(false, true));
  Data& sent = cluster.room(mib);
  Data& room = cluster.room(mib);
  const auto carries = [&](std::uint64_t seed) {
    test::fill(sent, seed);
    const OpId receive = ends.to.receive(1, room);
    cluster.finish(ends.from, ends.from.send(1, sent));
    cluster.finish(ends.to, receive);
    return test::holds(room, seed);
  };
  REQUIRE(carries(1));
  const pid_t child = fork();
  if (child == 0) {
    for (Node* node : {&ends.from.node, &ends.to.node}) const bmi::Context dropped = std::move(*node->operator->());
    (void)raise(SIGSTOP);
    _exit(test::holds(sent, 1) && test::holds(room, 1) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, WUNTRACED);
  CHECK(carries(2));
  kill(child, SIGCONT);
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(carries(3));
  CHECK(ends.to.node.warnings.empty());
}

}  // namespace conformance
