// A link's data path with no adapter: its queues, flow control and transfers, over a queue pair that only records.
#include <sys/wait.h>

#include <catch2/catch.hpp>
#include <csignal>
#include <deque>
#include <random>

#include "ib/link/flow_control.hpp"
#include "ib/link/transfers.hpp"
#include "support/must.hpp"
#include "support/pattern.hpp"

namespace bmi::ib {
namespace {

using namespace std::chrono_literals;
using FrameBytes = std::vector<std::byte>;

constexpr DeviceLimits usual_limits{.queue_depth = max_send_depth};

/// One context's memory on an HCA that registers anything.
struct FakeAdapter : Registrar {
  FakeAdapter() { test::must(pool->provide(1)); }
  FakeAdapter(const FakeAdapter&) = delete;
  FakeAdapter& operator=(const FakeAdapter&) = delete;
  ~FakeAdapter() {
    pool.reset();
    cache.drop(*this);
  }

  [[nodiscard]] const std::string& name() const override { return hca; }
  Result<Keys, int> add(Range /*pages*/, Rights rights) override {
    registered.push_back(rights);
    const auto number = static_cast<std::uint32_t>(registered.size());
    return Keys{.local = number, .remote = 1000 + number};
  }
  void remove(const Keys& /*keys*/) override { ++removed; }

  std::string hca = "fake0";
  std::vector<Rights> registered;
  std::size_t removed = 0;
  Cache cache;
  Cache::Client client{cache};
  PinPolicy policy{.limit_bytes = std::size_t{1} << 30U, .watch = false};
  std::optional<FramePool> pool{std::in_place, cache, *this, policy};
  ReceiveBudget budget{*pool};
};

/// The verbs that post are inline calls through the context's table, so this needs no library behind it.
struct FakeQueuePair {
  struct Request {
    ibv_send_wr work;
    std::vector<ibv_sge> entries;
    FrameBytes sent;  ///< Of a send.
  };

  FakeQueuePair() {
    context.ops.post_send = post_send;
    context.ops.post_recv = [](ibv_qp* to, ibv_recv_wr* chain, ibv_recv_wr**) {
      return post_receives(to->qp_context, chain);
    };
    context.ops.post_srq_recv = [](ibv_srq* to, ibv_recv_wr* chain, ibv_recv_wr**) {
      return post_receives(to->srq_context, chain);
    };
  }
  FakeQueuePair(const FakeQueuePair&) = delete;
  FakeQueuePair& operator=(const FakeQueuePair&) = delete;

  static int post_send(ibv_qp* to, ibv_send_wr* chain, ibv_send_wr** /*refused*/) {
    auto& self = *static_cast<FakeQueuePair*>(to->qp_context);
    ++self.doorbells;
    for (const ibv_send_wr* work = chain; work != nullptr; work = work->next) {
      Request request{.work = *work, .entries = {work->sg_list, work->sg_list + work->num_sge}};
      if (work->opcode == IBV_WR_SEND) {
        const auto* const data = reinterpret_cast<const std::byte*>(request.entries.at(0).addr);
        request.sent.assign(data, data + request.entries[0].length);
      }
      self.requests.push_back(std::move(request));
    }
    return 0;
  }
  static int post_receives(void* self, const ibv_recv_wr* chain) {
    for (; chain != nullptr; chain = chain->next) static_cast<FakeQueuePair*>(self)->receives.push_back(chain->wr_id);
    return 0;
  }

  ibv_context context{};
  ibv_qp pair{.context = &context, .qp_context = this};
  ibv_srq shared{.context = &context, .srq_context = this};
  std::size_t doorbells = 0;
  std::deque<Request> requests;
  std::deque<std::uint64_t> receives;
};

struct DoneRequests final : method::LinkEvents {
  void on_open() override {}
  void on_frame(ConstBytes /*frame*/) override {}
  void on_room() override {}
  void on_done(method::RequestId request, bool /*whole*/) override { ids.push_back(static_cast<int>(request)); }
  void on_failed(Error /*cause*/) override {}

  std::vector<int> ids;
};

/// One end of a link. Both ends start with the fewest credits.
struct FakeEnd {
  explicit FakeEnd(bool shares_receives = true, const DeviceLimits& limits = usual_limits)
      : sends(*adapter.pool, limits) {
    sends.attach(&verbs.pair, 64);
    if (shares_receives) {
      receives.attach(&verbs.shared);
    } else {
      receives.attach(&verbs.pair);
    }
    REQUIRE(flow.attach(receives, min_window));
    test::must(receives.post());
    flow.start_sending(min_window);
  }

  void queue(ConstBytes frame) {
    REQUIRE(flow.has_room());
    std::ranges::copy(frame, flow.reserve_frame());
    flow.queue_frame(frame.size());
  }

  /// Moves all that this end has queued, and lets the peer answer as it would after a batch of completions.
  void deliver_to(FakeEnd& peer) {
    test::must(sends.flush());
    for (const auto& request : std::exchange(verbs.requests, {})) {
      peer.receive(request.sent);
      if ((request.work.send_flags & IBV_SEND_SIGNALED) != 0) sends.complete(request.work.wr_id, done);
    }
    peer.flow.grant();
    test::must(peer.receives.post());
    if (peer.flow.is_note_due()) REQUIRE(peer.flow.queue_note());
    check_invariants();
    peer.check_invariants();
  }

  void receive(ConstBytes sent) {
    REQUIRE_FALSE(verbs.receives.empty());
    FrameBuffer& buffer = FrameBuffer::of_receive(verbs.receives.front());
    verbs.receives.pop_front();
    const auto frame = parse_frame(sent);
    REQUIRE(frame);
    REQUIRE(flow.on_frame(*frame));
    if (!frame->payload.empty()) frames.emplace_back(frame->payload.begin(), frame->payload.end());
    receives.recycle(buffer);
  }

  void check_invariants() const {
    flow.check_invariants();
    sends.check_invariants();
    receives.check_invariants();
    adapter.pool->check_invariants(sends.buffers_held(), receives.buffers_held());
  }

  FakeAdapter adapter;
  FakeQueuePair verbs;
  DoneRequests done;
  SendQueue sends;
  ReceiveQueue receives{*adapter.pool, 256};
  FlowControl flow{sends, adapter.budget};
  std::vector<FrameBytes> frames;
};

/// Sends as much as the credits allow, several times over. Returns how many frames the last time took.
std::size_t saturate(FakeEnd& from, FakeEnd& to) {
  std::size_t count = 0;
  for (int round = 0; round < 8; ++round) {
    for (count = 0; from.flow.has_room(); ++count) from.queue(test::pattern(100, count));
    from.deliver_to(to);
    to.deliver_to(from);
  }
  return count;
}

template <class Action>
bool aborts(Action action) {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGABRT, [](int) { _exit(SIGABRT); });
    close(STDERR_FILENO);
    action();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) && WEXITSTATUS(status) == SIGABRT;
}

}  // namespace

TEST_CASE("a frame is sent from the very buffer that it was built in, and frames in a row share a doorbell") {
  FakeEnd from;
  FakeEnd to;
  std::byte* const room = from.flow.reserve_frame();
  test::fill({room, FlowControl::max_frame_bytes}, 1);
  from.flow.queue_frame(FlowControl::max_frame_bytes);
  from.queue(test::pattern(8, 2));
  CHECK_FALSE(from.flow.has_room());
  CHECK(from.verbs.doorbells == 0);
  test::must(from.sends.flush());
  CHECK(from.verbs.doorbells == 1);
  CHECK(from.verbs.requests.at(0).entries.at(0).addr + sizeof(Header) == reinterpret_cast<std::uintptr_t>(room));
  from.deliver_to(to);
  CHECK((to.frames == std::vector{test::pattern(FlowControl::max_frame_bytes, 1), test::pattern(8, 2)}));
}

TEST_CASE("a small frame with nothing ahead of it leaves at once, with no buffer, and its slot comes back") {
  FakeEnd end;
  const std::size_t held = end.sends.buffers_held();
  CHECK_FALSE(end.sends.can_post_at_once(64));
  for (std::size_t count = 1; count <= std::size_t{3} * max_send_depth; ++count) {
    REQUIRE((end.sends.has_room() && end.sends.can_post_at_once(8)));
    test::fill({end.sends.small_frame(), 8}, count);
    REQUIRE(end.sends.post_at_once({}, 8) == 0);
    REQUIRE(end.verbs.doorbells == count);
    const FakeQueuePair::Request& request = end.verbs.requests.back();
    CHECK(test::holds(ConstBytes(request.sent).subspan(sizeof(Header)), count));
    if ((request.work.send_flags & IBV_SEND_SIGNALED) != 0) end.sends.complete(request.work.wr_id, end.done);
    end.check_invariants();
  }
  CHECK(end.sends.buffers_held() == held);
  end.queue(test::pattern(8, 1));
  CHECK_FALSE(end.sends.can_post_at_once(8));
}

TEST_CASE("the short way of a received frame counts credits as the long way does") {
  std::mt19937 random(1);
  Credits quick(8);
  Credits slow(8);
  std::size_t short_ways = 0;
  for (int step = 0; step < 5000; ++step) {
    const Header header{.granted = static_cast<std::uint8_t>(random() % 4 == 0 ? random() % 70 : 0)};
    const bool took_short_way = quick.try_plain_header(header.granted);
    short_ways += took_short_way ? 1 : 0;
    REQUIRE((took_short_way || quick.on_header(header)) == slow.on_header(header));
    const auto choice = random() % 8;
    for (Credits* credits : {&quick, &slow}) {
      if (choice < 3) credits->grant(credits->wanted());
      if (choice == 3 && credits->note_due()) std::ignore = credits->stamp_note();
      while (choice > 4 && credits->can_send()) std::ignore = credits->stamp_frame();
    }
    REQUIRE(std::tuple(quick.promised(), quick.wanted(), quick.note_due(), quick.can_send()) ==
            std::tuple(slow.promised(), slow.wanted(), slow.note_due(), slow.can_send()));
  }
  CHECK(short_ways > 500);
}

TEST_CASE("a pool that is cleared has no buffer out, and grows again") {
  FakeAdapter adapter;
  REQUIRE(adapter.pool->take_for_send() != nullptr);
  adapter.pool->clear();
  adapter.pool->check_invariants(0, 0);
  CHECK(adapter.pool->take_for_send() != nullptr);
}

TEST_CASE("small frames in a row share a send, but never one that a WRITE has followed") {
  FakeEnd end;
  end.queue(test::pattern(30, 0));
  CHECK(end.sends.extend_last_send(max_bundled_frame_bytes + 1) == nullptr);
  std::vector<FrameBytes> sent{test::pattern(30, 0)};
  while (std::byte* const room = end.sends.extend_last_send(max_bundled_frame_bytes)) {
    std::ranges::copy(sent.emplace_back(test::pattern(max_bundled_frame_bytes, sent.size())), room);
  }
  CHECK(sent.size() == 17);
  end.sends.add_cut(IBV_WR_RDMA_WRITE, {.remote = {100, 8, 1}, .local = {{200, 8, 2}}}, method::RequestId{1});
  CHECK(end.sends.extend_last_send(1) == nullptr);
  test::must(end.sends.flush());

  const ConstBytes send = end.verbs.requests.at(0).sent;
  std::vector<FrameBytes> received;
  for (ConstBytes rest = parse_frame(send).value().payload; !rest.empty();) {
    const ConstBytes frame = take_bundled_frame(rest);
    REQUIRE_FALSE(frame.empty());
    received.emplace_back(frame.begin(), frame.end());
  }
  CHECK((received == sent));
  CHECK_FALSE(parse_frame(send.first(send.size() - 1)));
}

TEST_CASE("a buffer that was reserved and never sent is used next, or goes back to the pool") {
  FakeAdapter adapter;
  std::optional<SendQueue> sends(std::in_place, *adapter.pool, usual_limits);
  const std::byte* const first = sends->reserve_send();
  CHECK(sends->reserve_send() == first);
  sends.reset();
  CHECK(adapter.pool->take_for_send()->data == first);
}

TEST_CASE("a busy link borrows a full window of shared receives, and gives it back after a second of idleness") {
  FakeEnd from;
  FakeEnd to;
  CHECK(saturate(from, to) == max_window);
  CHECK(to.adapter.budget.total().loan == max_window - min_window);
  CHECK(to.adapter.budget.total().busy_links == 1);

  const Clock::time_point last_sent{1h};
  CHECK_FALSE(from.flow.tick(last_sent));
  CHECK_FALSE(from.flow.tick(last_sent + 999ms));
  CHECK(from.flow.tick(last_sent + 1s));
  from.deliver_to(to);
  CHECK(to.adapter.budget.total() == ReceiveShare{.claim = min_window + 1});
  to.flow.detach();
  CHECK(to.adapter.budget.total() == ReceiveShare{});
  CHECK(to.receives.promised() == 0);
}

TEST_CASE("a link with a receive queue of its own borrows nothing") {
  FakeEnd from;
  FakeEnd to(false);
  CHECK(saturate(from, to) == min_window);
  CHECK(to.verbs.receives.size() == min_window + 1);
}

TEST_CASE("a frame past its credit is refused, and breaks no invariant") {
  FakeEnd end;
  CHECK_FALSE(end.flow.on_frame({.header = {.granted = UINT8_MAX}}));
  CHECK_FALSE(end.flow.on_frame({.header = {.flags = Header::resting, .returned = min_window}}));
  CHECK_FALSE(aborts([&] { end.check_invariants(); }));
}

TEST_CASE("the checks find a buffer that no queue holds") {
  FakeEnd end;
  REQUIRE(end.adapter.pool->take_for_receive() != nullptr);
  CHECK(aborts([&] { end.check_invariants(); }));
}

TEST_CASE("busy links share the lendable receives equally, and never more than are left") {
  FakeAdapter adapter;
  ReceiveBudget& budget = adapter.budget;
  CHECK(budget.loan_limit({}, false) == 0);
  CHECK(budget.loan_limit({}, true) == max_window);
  const ReceiveShare three_others{.claim = 30, .loan = 21, .busy_links = 3};
  budget.update({}, three_others);
  CHECK(budget.loan_limit({}, true) == ReceiveBudget::lendable / 4);
  budget.update(three_others, {.claim = 130, .loan = ReceiveBudget::lendable - 5, .busy_links = 3});
  CHECK(budget.loan_limit({}, true) == 5);
}

TEST_CASE("a READ is done only when it or a later READ completes, and on iWARP only a READ shows an answer") {
  FakeEnd end(true, {.iwarp = true, .queue_depth = max_send_depth});
  const Cut cut{.remote = {100, 8, 1}, .local = {{200, 8, 2}}};
  end.sends.add_cut(IBV_WR_RDMA_READ, cut, method::RequestId{1});
  end.sends.add_cut(IBV_WR_RDMA_WRITE, cut, method::RequestId{2});
  test::must(end.sends.flush());
  CHECK_FALSE(end.sends.complete(end.verbs.requests.at(1).work.wr_id, end.done));
  CHECK(end.done.ids == std::vector{2});
  CHECK(end.sends.awaits_answer());
  CHECK(end.sends.complete(end.verbs.requests.at(0).work.wr_id, end.done));
  CHECK(end.done.ids == std::vector{2, 1});
  CHECK_FALSE(end.sends.awaits_answer());
}

TEST_CASE("a transfer is cut to the HCA's limits, keeps its entries among frames, and ends with its last cut") {
  FakeEnd end;
  Transfers transfers(end.adapter.client, end.adapter, end.adapter.policy, false);
  FrameBytes memory(300);
  const auto region = test::must(transfers.pin(memory, memory, method::Access::write_source));
  const std::array local{method::LocalSegment{memory, region.id}};
  const std::array remote{method::RemoteSegment{.address = 5000, .key = 7, .size = 300}};
  end.queue(test::pattern(8, 1));
  test::must(transfers.queue({IBV_WR_RDMA_WRITE, method::RequestId{9}, local, remote}, {.bytes = 200}, end.sends));
  end.check_invariants();
  test::must(end.sends.flush());

  REQUIRE(end.verbs.requests.size() == 3);
  const auto& first = end.verbs.requests[1];
  const auto& last = end.verbs.requests[2];
  CHECK(first.entries.at(0).addr == region.address);
  CHECK(last.entries.at(0).addr == region.address + 200);
  CHECK(last.entries.at(0).length == 100);
  CHECK(last.entries.at(0).lkey == end.adapter.registered.size());
  CHECK(last.work.wr.rdma.remote_addr == 5200);
  end.sends.complete(first.work.wr_id, end.done);
  CHECK(end.done.ids.empty());
  end.sends.complete(last.work.wr_id, end.done);
  CHECK(end.done.ids == std::vector{9});
}

TEST_CASE("a transfer to a region that cannot exist queues nothing") {
  FakeEnd end;
  Transfers transfers(end.adapter.client, end.adapter, end.adapter.policy, false);
  FrameBytes memory(16);
  const auto region = test::must(transfers.pin(memory, memory, method::Access::read_target));
  const std::array local{method::LocalSegment{memory, region.id}};
  const auto impossible = GENERATE(method::RemoteSegment{.key = std::uint64_t{1} << 32U, .size = 8},
                                   method::RemoteSegment{.address = UINT64_MAX - 3, .size = 8});
  const std::array remote{method::RemoteSegment{.size = 8}, impossible};
  const auto queued = transfers.queue({IBV_WR_RDMA_READ, {}, local, remote}, {.bytes = 200}, end.sends);
  CHECK(test::error_of(queued).code == Errc::protocol);
  test::must(end.sends.flush());
  CHECK(end.verbs.doorbells == 0);
}

TEST_CASE("a region has only the rights that its use needs, and unpinning frees it and its id") {
  const bool iwarp = GENERATE(false, true);
  FakeAdapter adapter;
  Transfers transfers(adapter.client, adapter, adapter.policy, iwarp);
  const FrameBytes memory(16);
  const auto rights_for = [&](method::Access access) {
    const auto region = test::must(transfers.pin(memory, memory, access));
    CHECK(region.id == method::RegionId{0});
    CHECK(region.key == 1000 + adapter.registered.size());
    transfers.unpin(region.id);
    return adapter.registered.back();
  };
  CHECK(rights_for(method::Access::write_source) == Rights{});
  CHECK(rights_for(method::Access::read_target) == Rights{.local_write = true, .remote_write = iwarp});
  CHECK(rights_for(method::Access::peer_reads) == Rights{.remote_read = true});
  CHECK(rights_for(method::Access::peer_writes) == Rights{.local_write = true, .remote_write = true});
  CHECK(adapter.removed == 4);
}

}  // namespace bmi::ib
