#include "conformance/harness.hpp"

namespace conformance {

TEST_CASE("a cancelled receive leaves its message to the next") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  const OpId receive = to.receive(1, cluster.room(8));
  to.node->cancel(receive);
  CHECK(cluster.failure(to, receive) == Errc::cancelled);
  to.node->cancel(receive);
  cluster.exchange({from, to}, 8, 1);
}

TEST_CASE("a cancelled send that was never matched is never delivered, and needs no answer") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  to.node.paused = true;
  const OpId send = from.send(1, cluster.pattern(mib, 1));
  from.node->cancel(send);
  CHECK(cluster.failure(from, send) == Errc::cancelled);
  to.node.paused = false;
  cluster.exchange({from, to}, 1, 2);
  cluster.exchange({from, to}, 100 * kib, 1);
}

TEST_CASE("a deadline ends an operation, and says what it waited for") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  const bmi::PostOptions soon{.user = 42, .deadline = bmi::Clock::now() + 30ms};
  const OpId send = must(from.node->post_send(from.peer, Tag{1}, cluster.pattern(mib, 1), soon));
  const bmi::Completion completion = cluster.await(from, send);
  CHECK(bmi::Clock::now() >= soon.deadline);
  CHECK(completion.user == 42);
  REQUIRE(completion.error);
  CHECK(completion.error->code == Errc::timed_out);
  CHECK_THAT(completion.error->message, Catch::Contains("to post a receive"));
}

TEST_CASE("a transfer cancelled halfway ends, is not touched again, and disturbs no other") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  const bool by_sender = GENERATE(false, true);
  const bool other_is_stopped = GENERATE(false, true);
  CAPTURE(by_sender, other_is_stopped);
  const End& canceller = by_sender ? from : to;
  const End& other = by_sender ? to : from;

  Data& sent = cluster.pattern(16 * mib, 1);
  Data& room = cluster.room(sent.size());
  Data& bystander_room = cluster.room(300 * kib);
  const OpId receive = to.receive(1, room);
  const OpId send = from.send(1, sent);
  const OpId bystander_receive = to.receive(2, bystander_room);
  const OpId bystander_send = from.send(2, cluster.pattern(bystander_room.size(), 2));
  cluster.run_until([&node = to.node] { return node->counters().rails.front().bytes_received > 100 * kib; });

  other.node.paused = other_is_stopped;
  canceller.node->cancel(by_sender ? send : receive);
  CHECK(cluster.failure(canceller, by_sender ? send : receive) == Errc::cancelled);
  Data& reused = by_sender ? sent : room;
  test::fill(reused, 3);
  other.node.paused = false;

  CHECK(cluster.failure(other, by_sender ? receive : send) == Errc::cancelled);
  cluster.finish(to, bystander_receive);
  cluster.finish(from, bystander_send);
  CHECK(test::holds(bystander_room, 2));
  cluster.exchange({from, to}, mib, 1);
  CHECK(test::holds(reused, 3));
}

TEST_CASE("a send's memory that is reused after a cancel never passes for the message") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  Data& sent = cluster.pattern(100 * kib, 1);
  Data& room = cluster.room(sent.size());
  const OpId receive = to.receive(1, room);
  const OpId send = from.send(1, sent);
  // The receiver asks for every piece, then stops; the sender serves them all.
  from.node.paused = true;
  cluster.run_until(
      [&node = to.node] { return node->pending().front().waiting_for.find("transfer") != std::string::npos; });
  std::swap(from.node.paused, to.node.paused);
  cluster.run_until([&node = from.node] { return node->counters().rails.front().bytes_sent >= 100 * kib; });
  from.node->cancel(send);
  CHECK(cluster.failure(from, send) == Errc::cancelled);
  test::fill(sent, 2);
  to.node.paused = false;
  CHECK((cluster.await(to, receive).error || test::holds(room, 1)));
}

}  // namespace conformance
