#include <future>

#include "conformance/harness.hpp"

namespace conformance {

TEST_CASE("a completion names its peer and tag, and the room that a message needed", "[discard]") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  const std::size_t size = GENERATE(std::size_t{100}, 100 * kib);
  const OpId whole = to.receive(5, cluster.room(size));
  const OpId cut = to.receive(6, cluster.room(size - 1));
  const OpId unmet = to.receive(7, cluster.room(size));
  const bmi::Completion sent = cluster.await(from, from.send(5, cluster.pattern(size, 1)));
  CHECK((sent.peer == from.peer && sent.tag == Tag{5}));
  const bmi::Completion received = cluster.await(to, whole);
  CHECK((received.peer == to.peer && received.tag == Tag{5}));

  cluster.await(from, from.send(6, cluster.pattern(size, 2)));
  CHECK(cluster.failure(to, cut) == Errc::truncated);
  CHECK(cluster.await(to, cut).needed == size);
  CHECK(cluster.await(to, cut).tag == Tag{6});
  to.node->cancel(unmet);
  CHECK(cluster.await(to, unmet).needed == 0);
}

TEST_CASE("a discard drops one message, whether that has come or not, and no other", "[discard]") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  cluster.exchange({from, to}, 8);
  const std::size_t size = GENERATE(std::size_t{8}, 100 * kib);
  enum class When { before_the_receive, after_the_receive, after_the_message };
  const When when = GENERATE(When::before_the_receive, When::after_the_receive, When::after_the_message);
  CAPTURE(size, when);

  Data& room = cluster.room(size);
  std::optional<OpId> receive;
  if (when == When::after_the_receive) receive = to.receive(1, room);
  if (when != When::after_the_message) must(to.node->discard(to.peer, Tag{1}));
  if (when == When::before_the_receive) receive = to.receive(1, room);
  const OpId late = from.send(1, cluster.pattern(size, 1));
  if (when == When::after_the_message) {
    cluster.run_until([&end = to] { return end.node->probe(end.peer, Tag{1}).has_value(); });
    must(to.node->discard(to.peer, Tag{1}));
    receive = to.receive(1, room);
  }
  CHECK(cluster.await(from, late).error.has_value() == (size > 8));
  cluster.finish(from, from.send(1, cluster.pattern(size, 2)));
  cluster.finish(to, *receive);
  CHECK(test::holds(room, 2));
  cluster.exchange({from, to}, size, 1);
}

TEST_CASE("discarded messages give their credit back", "[discard]") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  const Data& reply = cluster.pattern(16 * kib, 1);
  // More than the peer's budget, so a leak would turn a later one into an offer, which a discard fails.
  for (std::uint64_t call = 0; call < 300; ++call) {
    const bool is_early = call % 8 != 0;
    if (is_early) must(to.node->discard(to.peer, Tag{call}));
    cluster.finish(from, from.send(call, reply));
    if (is_early) continue;
    cluster.run_until([&end = to, call] { return end.node->probe(end.peer, Tag{call}).has_value(); });
    must(to.node->discard(to.peer, Tag{call}));
  }
  cluster.exchange({from, to}, 8, 299);
  cluster.run_until([&node = to.node] { return node->counters().buffered_bytes == 0; });
}

TEST_CASE("a discard made before the first contact holds, and one for a lost peer does not", "[discard]") {
  Cluster cluster;
  Node& server = cluster.add(listener_options());
  Node& client = cluster.add(dialler_options());
  must(client->discard(must(client->lookup(server.address())), Tag{1}));
  const auto [from, to] = cluster.connect(client, server);
  cluster.finish(to, to.send(1, cluster.pattern(9, 1)));
  cluster.exchange({to, from}, 8, 1);

  must(client->discard(from.peer, Tag{2}));
  const OpId witness = from.receive(3, {});
  server->release(to.peer);
  CHECK(cluster.failure(from, witness) == Errc::peer_lost);
  must(client->discard(from.peer, Tag{2}));
  const auto [again, back] = cluster.connect(client, server);
  cluster.exchange({back, again}, 8, 2);

  CHECK(server->discard(to.peer, Tag{1}).error().code == Errc::peer_lost);
  CHECK(client->discard(from.peer, Tag{~std::uint64_t{0}}).error().code == Errc::invalid_argument);
}

TEST_CASE("a discard lapses when its peer turns out to be out of reach", "[discard]") {
  Cluster cluster;
  bmi::Options options = listener_options();
  Node& gone = cluster.add(options);
  options.listen = to_string(gone->addresses().front());
  CHECK(cluster.close(gone));
  bmi::Options impatient = dialler_options();
  impatient.timeout = 1s;
  Node& client = cluster.add(impatient);
  const End from{client, must(client->lookup(options.listen))};
  const OpId request = from.tell(1);
  must(client->discard(from.peer, Tag{1}));
  CHECK(cluster.failure(from, request) == Errc::unreachable);

  Node& server = cluster.add(options);
  cluster.run_until([&] {
    return !cluster.await(from, from.tell(1)).error;  // A slow adapter may take longer than `timeout` to connect.
  });
  cluster.exchange({{server, cluster.next_arrival(server).peer}, from}, 8, 1);
}

TEST_CASE("a probe gives the size of the next message, leaves it, and lets it end a wait", "[discard]") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  CHECK_FALSE(to.node->probe(to.peer, Tag{1}));
  to.node.paused = true;
  cluster.finish(from, from.send(1, cluster.pattern(0, 1)));
  const OpId large = from.send(1, cluster.pattern(100 * kib, 2));
  const auto long_after = bmi::Clock::now() + 60s;
  std::array<bmi::Completion, 1> none;
  CHECK(to.node->wait(none, 60s) == 0);
  CHECK(bmi::Clock::now() < long_after);
  to.node.paused = false;

  CHECK(to.node->probe(to.peer, Tag{1}) == 0);
  CHECK_FALSE(to.node->probe(to.peer, Tag{2}));
  CHECK(cluster.finish(to, to.receive(1, {})) == 0);
  cluster.run_until([&end = to] { return end.node->probe(end.peer, Tag{1}).has_value(); });
  Data& room = cluster.room(to.node->probe(to.peer, Tag{1}).value());
  CHECK(cluster.finish(to, to.receive(1, room)) == 100 * kib);
  cluster.finish(from, large);
  CHECK(test::holds(room, 2));
  CHECK_FALSE(to.node->probe(to.peer, Tag{1}));
}

TEST_CASE("a probe that found nothing lets a message on the peer's next connection end a wait", "[discard]") {
  Cluster cluster;
  Node& one = cluster.add(listener_options());
  Node& other = cluster.add(listener_options());
  const auto [from, to] = cluster.connect(one, other);
  cluster.exchange({to, from}, 8);
  CHECK_FALSE(one->probe(from.peer, Tag{1}));
  other->release(to.peer);
  cluster.run_until([&, peer = from.peer] { return !one->is_linked(peer); });

  one.paused = true;
  auto woken = std::async(std::launch::async, [&] {
    const auto long_after = bmi::Clock::now() + 60s;
    std::array<bmi::Completion, 1> none;
    return one->wait(none, 60s) == 0 && bmi::Clock::now() < long_after;
  });
  const End back{other, must(other->lookup(one.address()))};
  cluster.finish(back, back.send(1, cluster.pattern(8, 1)));
  cluster.run_until([&] { return woken.wait_for(0s) == std::future_status::ready; });
  CHECK(woken.get());
  CHECK(one->probe(from.peer, Tag{1}) == 8);
}

}  // namespace conformance
