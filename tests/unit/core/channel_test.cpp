// Two channels face each other: how they close, and what their short ways may and may not do.
#include "unit/core/fakes.hpp"

namespace parts {
namespace {

using State = Lifecycle::State;

struct Pair {
  void connect() {
    near = &a.add_link();
    far = &b.add_link();
  }

  /// Carries frames both ways until neither end has more to say.
  void settle() {
    a.pump();
    b.pump();
    while (!near->frames.empty() || !far->frames.empty()) {
      near->deliver_to(*far);
      b.pump();
      far->deliver_to(*near);
      a.pump();
    }
  }

  void send(std::uint64_t tag) { a.channel->post(a.host.make_op(Op::Kind::send, tag, message)); }
  Op* try_send(std::uint64_t tag) {
    return a.channel->try_post_send<Op::Kind::send>(a.host.runtime, {}, Tag{tag}, message, {});
  }
  [[nodiscard]] std::size_t held_by_b() const { return b.channel->receiver().matcher().held_bytes() / message.size(); }

  End a;
  End b;
  Cable* near = &a.add_link();
  Cable* far = &b.add_link();
  Data message = pattern(8, 1);
};

// ---- Large messages ----

TEST_CASE_METHOD(Pair, "an ask leaves ahead of reads, and takes the acknowledgement of its offer along") {
  near->info->outbound = method::Bulk::receiver_reads;
  far->info->inbound = method::Bulk::receiver_reads;
  message = pattern(32768, 1);
  std::array<Data, 2> rooms{message, message};
  for (Data& room : rooms) b.channel->post(b.host.make_op(Op::Kind::receive, 1, room));
  send(1);
  near->deliver_to(*far);
  b.pump();
  CHECK(b.channel->stream().owed() == 0);

  far->deliver_to(*near);
  a.pump();
  send(1);
  near->deliver_to(*far);  // The first message is exposed, and the second is offered.
  b.pump();
  REQUIRE(far->frames.size() == 2);
  CHECK(static_cast<wire::FrameKind>(far->frames[0][0]) == wire::FrameKind::ask);
  CHECK(far->reads == std::vector<std::size_t>{2});
}

// ---- Links that stall ----

TEST_CASE_METHOD(Pair, "links of any method that stall as soon as they open are put down to the MTU") {
  const auto stall_after = [&](Clock::duration time) {
    a.host.pass(time);
    near->link->fail({Errc::timed_out, "silence"});
    a.pump();
    near = &a.add_link();
    a.pump();
    return a.channel->liveness().last_loss();
  };
  send(1);
  CHECK_THAT(stall_after(3s), !Catch::Contains("MTU"));
  CHECK_THAT(stall_after(3s), Catch::Contains("MTU"));
  CHECK_THAT(stall_after(10s), !Catch::Contains("MTU"));
}

// ---- Closing ----

TEST_CASE_METHOD(Pair, "a close says goodbye only once the peer has acknowledged every message") {
  send(1);
  a.channel->close();
  a.pump();
  CHECK(a.channel->life().state() == State::draining);
  near->drained = false;
  settle();
  CHECK(a.channel->life().state() == State::goodbye_sent);
  CHECK(b.channel->life().cause().message == "the peer has closed");
  CHECK(held_by_b() == 1);

  near->drained = true;
  a.channel->tick();
  a.pump();
  CHECK(a.channel->life().state() == State::ended);
  CHECK(a.channel->stream().are_messages_delivered());
  CHECK(a.failures == 1);
}

TEST_CASE_METHOD(Pair, "a close cancels what is pending, and gives up on a silent peer at the timeout") {
  Data room(8);
  a.channel->post(a.host.make_op(Op::Kind::receive, 2, room));
  send(1);
  a.channel->close();
  const std::vector<Completion> done = a.host.collect();
  REQUIRE(done.size() == 2);
  CHECK(!done[0].error);
  CHECK(done[1].error.value().code == Errc::cancelled);
  for (const auto expected : {State::draining, State::ended}) {
    a.host.pass(Host::timeout / 2);
    a.channel->tick();
    a.pump();
    REQUIRE(a.channel->life().state() == expected);
  }
  CHECK(a.channel->life().cause().code == Errc::timed_out);
}

TEST_CASE_METHOD(Pair, "a goodbye that overtakes the stream on another link waits for it") {
  send(1);
  const wire::StreamHeader goodbye = a.channel->stream().goodbye();
  b.add_link().events->on_frame(wire::bytes_of(goodbye));
  b.pump();
  CHECK(b.channel->life().is_open());
  near->deliver_to(*far);
  b.pump();
  CHECK(b.channel->life().state() == State::ended);
  CHECK(held_by_b() == 1);
}

TEST_CASE_METHOD(Pair, "a channel that fails ends no operation while a link could still touch its memory") {
  Data room(8);
  a.channel->post(a.host.make_op(Op::Kind::receive, 2, room));
  a.channel->fail({Errc::protocol, "broken"});
  a.channel->pump();
  CHECK(a.host.collect().empty());
  a.pump();
  CHECK(near->events == nullptr);
  CHECK(a.host.collect().at(0).error.value().message == "broken");
}

// ---- The short ways ----

TEST_CASE_METHOD(Pair, "the first small send of a round is built in place, and the rest share a frame") {
  send(0);
  settle();
  for (std::uint64_t tag = 1; tag <= 3; ++tag) {
    const Op* const op = try_send(tag);
    REQUIRE(op != nullptr);
    CHECK(op->state == (tag == 1 ? Op::State::done : Op::State::leaving));
  }
  a.pump();
  CHECK(near->built_in_place == 1);
  CHECK(near->frames.size() == 2);
  CHECK(a.host.collect().size() == 4);
}

TEST_CASE_METHOD(Pair, "a message that was built in place is sent again if its link breaks") {
  send(0);
  settle();
  Data room(8);
  REQUIRE(b.channel->try_post_receive(b.host.runtime, {}, Tag{0}, room, {}) == nullptr);  // Its message waits.
  b.channel->post(b.host.make_op(Op::Kind::receive, 0, room));
  REQUIRE(b.channel->try_post_receive(b.host.runtime, {}, Tag{1}, room, {}) != nullptr);
  message = pattern(8, 2);
  REQUIRE(try_send(1) != nullptr);
  message = pattern(8, 3);  // The send has completed, so its buffer is the caller's again.
  const bool arrives_twice = GENERATE(false, true);
  if (arrives_twice) near->deliver_to(*far);
  near->link->fail({Errc::unreachable, "cut"});
  a.pump();
  CHECK(try_send(2) == nullptr);
  connect();
  settle();
  CHECK(b.host.collect().size() == 2);
  CHECK(room == pattern(8, 2));
  CHECK(held_by_b() == 0);
}

TEST_CASE_METHOD(Pair, "no send goes the short way past one that waits for room") {
  send(0);
  settle();
  near->room = 0;
  CHECK(try_send(1)->state == Op::State::leaving);
  a.pump();
  near->room = SIZE_MAX;
  CHECK(try_send(2) == nullptr);
  near->events->on_room();
  settle();
  CHECK(held_by_b() == 2);
  CHECK(try_send(2) != nullptr);
}

TEST_CASE_METHOD(Pair, "an acknowledgement that is stuck on one link leaves on the next that the peer uses") {
  Data room(8);
  b.channel->post(b.host.make_op(Op::Kind::receive, 0, room));
  send(0);
  settle();
  REQUIRE(b.host.collect().size() == 1);
  REQUIRE(b.channel->try_post_receive(b.host.runtime, {}, Tag{1}, room, {}) != nullptr);
  Cable& other = b.add_link("slow");
  other.room = 0;
  const wire::StreamHeader repeat{wire::FrameKind::stream, 0, 0, 0};
  Data frame(sizeof repeat + 1);
  wire::put(frame.data(), repeat);
  other.events->on_frame(frame);
  b.pump();
  REQUIRE(far->frames.empty());
  send(1);
  near->deliver_to(*far);
  b.pump();
  CHECK(far->frames.size() == 1);
}

}  // namespace
}  // namespace parts
