#include "unit/core/fakes.hpp"

namespace parts {
namespace {

/// One end's rendezvous, with a list of records where its channel's stream would be.
struct BulkEnd final : ChannelControl {
  struct Record {
    wire::RecordKind kind;
    std::uint64_t transfer;
    Data body;
  };

  void mark_dirty() override {}
  void send_record(wire::RecordKind kind, std::uint64_t word, ConstBytes body) override {
    records.push_back({kind, word, {body.begin(), body.end()}});
  }
  void want_links() override { ++calls_for_links; }
  [[nodiscard]] const std::string& name() const override { return peer_name; }
  void cancel(Op& op, Error why) override { rendezvous.cancel(op, std::move(why)); }
  void end_exposure(Op& /*exposure*/) override {}
  void on_watched_message() override {}
  void force(Op& /*op*/) override {}
  void abort_post(Op& /*op*/) noexcept override {}
  [[nodiscard]] std::string describe_wait(const Op& /*op*/) const override { return {}; }

  Op& make_op(Op::Kind kind, ConstBytes memory) {
    Op& op = host.make_op(kind, 0, memory);
    op.holder = this;
    op.size = memory.size();
    return op;
  }

  Host host;
  Credits credits;
  Rendezvous rendezvous{host.runtime, *this, credits};
  std::vector<Record> records;
  std::string peer_name = "the peer";
  int calls_for_links = 0;
};

struct Transfer {
  Transfer(std::size_t size, std::size_t room_size, std::size_t link_count) : data(pattern(size, 7)), room(room_size) {
    while (links.size() < link_count) {
      links.emplace_back(&from.host.open_link(), &to.host.open_link());
      from.rendezvous.make_room_for_link();
      to.rendezvous.make_room_for_link();
      from.rendezvous.add_link(*links.back().first->link);
      to.rendezvous.add_link(*links.back().second->link);
    }
    from.rendezvous.sender().on_offered(send);
    to.rendezvous.receiver().accept(receive, send.transfer.id, size);
  }

  static void carry(Cable& source, BulkEnd& end, const Cable& target) {
    source.link->flush();
    for (const Data& frame : std::exchange(source.frames, {})) {
      REQUIRE(end.rendezvous.on_frame(*target.link, static_cast<wire::FrameKind>(frame[0]), frame));
    }
  }

  void ask() {
    to.rendezvous.advance_receives(*links.front().second->link, nullptr);
    for (const auto& [near, far] : links) carry(*far, from, *near);
  }

  void step() {
    ask();
    from.rendezvous.move_bytes();
    for (const auto& [near, far] : links) carry(*near, to, *far);
    for (const auto& record : std::exchange(from.records, {})) to.rendezvous.receiver().on_withdraw(record.transfer);
    for (const auto& record : std::exchange(to.records, {})) {
      REQUIRE(from.rendezvous.sender().on_finish(record.transfer, static_cast<wire::Outcome>(record.body.at(0))));
    }
    from.rendezvous.check_invariants();
    to.rendezvous.check_invariants();
  }

  void finish() {
    for (int steps = 0; send.state != Op::State::done || receive.state != Op::State::done; ++steps) {
      REQUIRE(steps < 100);
      step();
    }
  }

  BulkEnd from;
  BulkEnd to;
  Data data;
  Data room;
  Op& send = from.make_op(Op::Kind::send, data);
  Op& receive = to.make_op(Op::Kind::receive, room);
  std::vector<std::pair<Cable*, Cable*>> links;
};

constexpr std::size_t large = (std::size_t{1} << 20U) + 1;

TEST_CASE("a put is not asked for while one that was given up could still land on top of it") {
  BulkEnd owner;
  Cable& cable = owner.host.open_link();
  cable.info->inbound = method::Bulk::sender_writes;  // And its keys cannot be revoked.
  owner.rendezvous.make_room_for_link();
  owner.rendezvous.add_link(*cable.link);
  const auto count_asks = [&] {
    owner.rendezvous.advance_receives(*cable.link, nullptr);
    cable.link->flush();
    owner.rendezvous.check_invariants();
    return std::exchange(cable.frames, {}).size();
  };
  Data memory(2000);
  Op& exposure = owner.make_op(Op::Kind::exposure, memory);
  exposure.one_sided.access = Access::write;
  Exposures& exposures = owner.rendezvous.exposures();
  exposures.open(exposure);
  const auto token = std::bit_cast<wire::ExposureToken>(Exposures::token_for(owner.host.runtime, exposure.id, 0));
  const wire::Put put{token.exposure, token.key, 0, memory.size()};

  REQUIRE(exposures.on_put(1, put));
  CHECK(count_asks() == 1);
  owner.rendezvous.receiver().on_withdraw(1);
  REQUIRE(exposures.on_put(2, put));
  CHECK(count_asks() == 0);
  const wire::Part written{wire::FrameKind::written, 0, 2000};
  REQUIRE(owner.rendezvous.on_frame(*cable.link, written.kind, wire::bytes_of(written)));
  CHECK(count_asks() == 1);

  // Nor does the exposure end under a put.
  exposures.end(exposure, std::nullopt);
  exposures.collect_puts();
  CHECK(exposure.state == Op::State::offered);
  owner.rendezvous.remove_link(*cable.link);
  exposures.collect_puts();
  CHECK((exposure.state == Op::State::done && !exposure.error));
}

TEST_CASE("the link with the least to serve is served first") {
  Transfer transfer(large, large, 2);
  const std::size_t light = GENERATE(0U, 1U);
  std::vector<std::size_t> order;
  for (const std::size_t index : {0U, 1U}) {
    Cable& cable = *transfer.links[index].first;
    cable.on_send = [&order, index] { order.push_back(index); };
    const wire::Ask ask{wire::FrameKind::ask, 0, 0, transfer.send.transfer.id, 0, index == light ? 100U : 9000U};
    REQUIRE(transfer.from.rendezvous.on_frame(*cable.link, ask.kind, wire::bytes_of(ask)));
  }
  transfer.from.rendezvous.move_bytes();
  CHECK(order.front() == light);
  CHECK(order.back() != light);
}

TEST_CASE("a transfer asks on every link, and both ends complete") {
  Transfer transfer(large, large, 2);
  CHECK(transfer.to.calls_for_links == 1);
  transfer.to.rendezvous.advance_receives(*transfer.links.front().second->link, nullptr);
  for (const auto& [near, far] : transfer.links) {
    far->link->flush();
    CHECK(far->frames.size() == 4);
  }
  transfer.finish();
  CHECK((!transfer.send.error && !transfer.receive.error));
  CHECK((transfer.room == transfer.data));
}

TEST_CASE("pieces that were lost with a link are asked for again") {
  Transfer transfer(large, large, 2);
  transfer.ask();
  const auto [near, far] = transfer.links.back();
  transfer.links.pop_back();
  far->link->fail({Errc::unreachable, "cut"});
  CHECK(transfer.from.rendezvous.remove_link(*near->link));
  CHECK(transfer.to.rendezvous.remove_link(*far->link));
  transfer.finish();
  CHECK((!transfer.send.error && !transfer.receive.error));
  CHECK((transfer.room == transfer.data));
}

TEST_CASE("a transfer that either end cancels fails at both") {
  Transfer transfer(large, large, 1);
  transfer.step();
  const Error why{Errc::cancelled, "cancelled"};
  if (GENERATE(true, false)) {
    transfer.from.cancel(transfer.send, why);
  } else {
    transfer.to.cancel(transfer.receive, why);
  }
  transfer.finish();
  CHECK(transfer.send.error.value().code == Errc::cancelled);
  CHECK(transfer.receive.error.value().code == Errc::cancelled);
}

TEST_CASE("the grace of a transfer that is ending starts now, however long ago the clock was read") {
  Transfer transfer(large, large, 1);
  transfer.step();
  Runtime& runtime = transfer.from.host.runtime;
  const Clock::time_point left = runtime.clock.now();
  transfer.from.host.be_absent(10s);
  transfer.send.transfer.moved = large;  // The receiver may have it all, so its word is awaited.
  transfer.from.cancel(transfer.send, {Errc::cancelled, "cancelled"});
  CHECK(runtime.operations.deadlines.next() > left + 10s);
}

TEST_CASE("an offer that does not fit its receive fails both, and moves nothing") {
  Transfer transfer(large, large - 1, 1);
  transfer.finish();
  CHECK(transfer.send.error.value().code == Errc::truncated);
  CHECK(transfer.receive.error.value().code == Errc::truncated);
  CHECK(transfer.from.host.rail.bytes_sent == 0);
}

TEST_CASE("a sender refuses an ask beyond its message, and word of an arrival that cannot have happened") {
  Transfer transfer(large, large, 1);
  const wire::Ask ask{wire::FrameKind::ask, 0, 0, transfer.send.transfer.id, large - 1, 2};
  CHECK(!transfer.from.rendezvous.on_frame(*transfer.links[0].first->link, ask.kind, wire::bytes_of(ask)));
  CHECK(!transfer.from.rendezvous.sender().on_finish(transfer.send.transfer.id, wire::Outcome::received));
}

}  // namespace
}  // namespace parts
