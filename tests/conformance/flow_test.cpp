#include <thread>

#include "conformance/harness.hpp"

namespace conformance {
namespace {

/// Posts `count` sends on one tag, each holding its own number.
std::vector<OpId> send_numbers(Cluster& cluster, const End& from, std::size_t count) {
  const bmi::Bytes numbers = cluster.room(8 * count);
  std::vector<OpId> sends;
  for (std::size_t number = 0; number < count; ++number) {
    test::fill(numbers.subspan(8 * number, 8), number);
    sends.push_back(from.send(1, numbers.subspan(8 * number, 8)));
  }
  return sends;
}

void expect_numbers(Cluster& cluster, const End& to, std::size_t count) {
  const bmi::Bytes numbers = cluster.room(8 * count);
  std::vector<OpId> receives;
  receives.reserve(count);
  for (std::size_t number = 0; number < count; ++number)
    receives.push_back(to.receive(1, numbers.subspan(8 * number, 8)));
  std::size_t in_order = 0;
  for (std::size_t number = 0; number < count; ++number) {
    if (cluster.finish(to, receives[number]) == 8 && test::holds(numbers.subspan(8 * number, 8), number)) ++in_order;
  }
  CHECK(in_order == count);
}

/// Failover would hide a link that a burst had broken.
void expect_no_broken_link(Node& node) {
  for (const bmi::RailCounters& rail : node->counters().rails) CHECK(rail.errors == 0);
}

}  // namespace

TEST_CASE("10,000 sends to a receiver that pauses all arrive in order") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  to.node.paused = true;
  const auto sends = send_numbers(cluster, from, 10'000);
  cluster.run_for(2s);
  to.node.paused = false;
  expect_numbers(cluster, to, sends.size());
  for (const OpId send : sends) cluster.finish(from, send);
  expect_no_broken_link(from.node);
}

TEST_CASE("clients that burst while the listener is not polling lose nothing") {
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  std::vector<Ends> clients;
  clients.reserve(64);
  for (int client = 0; client < 64; ++client) {
    clients.push_back(cluster.connect(cluster.add(dialler_options()), listener));
    clients.back().from.node.paused = true;
  }
  listener.paused = true;
  for (const Ends& client : clients) {
    client.from.node.paused = false;
    send_numbers(cluster, client.from, 300);
  }
  cluster.run_for(100ms);
  listener.paused = false;
  for (const Ends& client : clients) expect_numbers(cluster, client.to, 300);
  expect_no_broken_link(listener);
}

TEST_CASE("unmatched messages take bounded memory, and do not block a posted receive") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  const Data& sent = cluster.pattern(16 * kib, 1);
  std::vector<OpId> sends(400);
  for (OpId& send : sends) send = from.send(1, sent);
  cluster.exchange({from, to}, 10, 2);
  CHECK(to.node->counters().buffered_bytes <= 4 * mib);
  CHECK_FALSE(from.node.has_ended(sends.back()));

  Data& got = cluster.room(sent.size());
  for (const OpId send : sends) {
    got.assign(got.size(), std::byte{});
    cluster.finish(to, to.receive(1, got));
    cluster.finish(from, send);
    if (got != sent) FAIL("a message arrived changed");
  }
}

TEST_CASE("arrivals left untaken hold their sender back, and no other message") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  to.node.takes_arrivals = false;
  const Data& sent = cluster.pattern(32 * kib, 1);
  std::vector<OpId> sends;
  sends.reserve(80);
  for (std::uint64_t tag = 0; tag < 80; ++tag) sends.push_back(from.tell(tag, sent));
  cluster.exchange({from, to}, 10);
  CHECK(to.node->counters().buffered_bytes <= mib + kib);
  CHECK_FALSE(from.node.has_ended(sends.back()));
  CHECK_THAT(from.node->pending().back().waiting_for, Catch::Contains("credit"));
  to.node.takes_arrivals = true;
  for (std::uint64_t tag = 0; tag < 80; ++tag) CHECK(cluster.next_arrival(to.node).tag == Tag{tag});
}

TEST_CASE("large messages cross in both directions at once") {
  Cluster cluster;
  const auto [a, b] = cluster.pair();
  std::vector<std::tuple<const End*, OpId, Data*>> ops;
  for (std::uint64_t tag = 0; tag < 6; ++tag) {
    for (const End* end : {&a, &b}) {
      Data& sent = cluster.pattern(mib + tag, mib + tag);
      Data& room = cluster.room(mib + tag);
      ops.emplace_back(end, end->send(tag, sent), &sent);
      ops.emplace_back(end, end->receive(tag, room), &room);
    }
  }
  for (const auto& [end, op, data] : ops) CHECK(test::holds(*data, cluster.finish(*end, op)));
}

TEST_CASE("more completions than one batch, then silence, are all reported") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  constexpr std::size_t count = 1000;
  to.node.paused = true;
  for (std::size_t index = 0; index < count; ++index) (void)to.receive(index, {});
  to.node->flush();
  const std::jthread sender([&](const std::stop_token& stop) {
    // Each leaves in a frame of its own.
    for (std::size_t index = 0; index < count; ++index, from.node->flush()) (void)from.send(index, {});
    std::array<bmi::Completion, 64> sent;
    while (!stop.stop_requested()) (void)from.node->wait(sent, 10ms);
  });
  std::array<bmi::Completion, 1> completion;
  std::size_t reported = 0;
  while (reported < count && to.node->wait(completion, 60s) == 1 && !completion[0].error) ++reported;
  CHECK(reported == count);
}

TEST_CASE("a wait ends at its limit, on wake(), and on a message") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  std::array<bmi::Completion, 1> completion;
  const auto start = bmi::Clock::now();
  CHECK(to.node->wait(completion, 20ms) == 0);
  CHECK(bmi::Clock::now() - start >= 20ms);

  std::jthread waker([&node = to.node] {
    std::this_thread::sleep_for(20ms);
    node->wake();
  });
  CHECK(to.node->wait(completion, std::chrono::nanoseconds::max()) == 0);

  const OpId receive = to.receive(1, {});
  const std::jthread sender([&] {
    std::this_thread::sleep_for(20ms);
    (void)from.send(1, {});
  });
  REQUIRE(to.node->wait(completion, 1h) == 1);
  CHECK(completion[0].op == receive);
}

}  // namespace conformance
