// What RC queue pairs must do, on the model and on a real kernel's adapter alike.
#include <catch2/catch.hpp>

#include "model/contracts/rig.hpp"
#include "support/pattern.hpp"

namespace rig {
namespace {

struct Connected {
  Connected() { connect(a, b); }

  Endpoint a;
  Endpoint b;
};

/// Gives up after two waits of 17 ms.
ibv_qp_attr impatient(ibv_qp_attr attributes) {
  attributes.timeout = 12;
  attributes.retry_cnt = 1;
  return attributes;
}

}  // namespace

// ---- States ----

TEST_CASE("each move needs all of its attributes, and takes no other's") {
  const Endpoint end;
  const ibv_qp_attr attributes = end.attributes_for(end);
  CHECK(end.try_move(IBV_QPS_RTR, attributes, rtr_mask) == EINVAL);
  for (const auto& [state, mask] : {std::pair{IBV_QPS_INIT, init_mask | IBV_QP_ACCESS_FLAGS},
                                    std::pair{IBV_QPS_RTR, rtr_mask}, std::pair{IBV_QPS_RTS, rts_mask}}) {
    for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit *= 2) {
      CAPTURE(state, bit);
      if ((mask & bit) != 0) CHECK(end.try_move(state, attributes, mask & ~bit) == EINVAL);
    }
    CHECK(end.try_move(state, attributes, mask | IBV_QP_QKEY) == EINVAL);
    REQUIRE(end.try_move(state, attributes, mask) == 0);
  }
}

TEST_CASE("a queue pair cannot have more READs at once than its adapter") {
  const Endpoint end;
  ibv_device_attr device{};
  REQUIRE(ibv_query_device(end.port.context, &device) == 0);
  ibv_qp_attr attributes = end.attributes_for(end);
  if (device.max_qp_init_rd_atom >= UINT8_MAX) return;
  end.bring_to(IBV_QPS_RTR, attributes);
  attributes.max_rd_atomic = static_cast<std::uint8_t>(device.max_qp_init_rd_atom + 1);
  CHECK(end.try_move(IBV_QPS_RTS, attributes, rts_mask) == EINVAL);
}

TEST_CASE("nothing is sent before RTS") {
  const Endpoint end;
  end.bring_to(IBV_QPS_RTR, end.attributes_for(end));
  CHECK(end.try_post(send(), end.local(1)) == EINVAL);
}

TEST_CASE_METHOD(Connected, "the error state flushes receives in order") {
  for (const std::uint64_t id : {1U, 2U, 3U}) a.receive(a.local(8), id);
  REQUIRE(a.try_move(IBV_QPS_ERR, {}, IBV_QP_STATE) == 0);
  for (const std::uint64_t id : {1U, 2U, 3U}) {
    const ibv_wc flushed = a.next_completion();
    CHECK(flushed.status == IBV_WC_WR_FLUSH_ERR);
    CHECK(flushed.wr_id == id);
    CHECK(flushed.qp_num == a.pair->qp_num);
  }
}

// ---- Moving bytes ----

TEST_CASE_METHOD(Connected, "a send, a WRITE and a READ each move their bytes") {
  const std::size_t size = a.memory.size();
  test::fill(a.memory, 1);
  b.receive(b.local(size), 7);
  CHECK(a.outcome_of(send(), a.local(size)) == IBV_WC_SUCCESS);
  const ibv_wc arrived = b.next_completion();
  CHECK(arrived.opcode == IBV_WC_RECV);
  CHECK(arrived.wr_id == 7);
  CHECK(arrived.byte_len == size);
  CHECK(test::holds(b.memory, 1));

  test::fill(a.memory, 2);
  CHECK(a.outcome_of(rdma(IBV_WR_RDMA_WRITE, b.remote()), a.local(size)) == IBV_WC_SUCCESS);
  CHECK(test::holds(b.memory, 2));

  test::fill(b.memory, 3);
  CHECK(a.outcome_of(rdma(IBV_WR_RDMA_READ, b.remote()), a.local(size)) == IBV_WC_SUCCESS);
  CHECK(test::holds(a.memory, 3));
  CHECK_FALSE(b.poll());
}

TEST_CASE_METHOD(Connected, "inline bytes are taken at once, need no key, and have a limit") {
  ibv_send_wr request = send();
  request.send_flags |= IBV_SEND_INLINE;
  CHECK(a.try_post(request, a.local(a.sizes.max_inline_data + 1)) != 0);
  test::fill(std::span(a.memory).first(32), 1);
  b.receive(b.local(32));
  a.post(request, {a.local(32).addr, 32, 0});
  test::fill(a.memory, 2);
  CHECK(b.next_completion().byte_len == 32);
  CHECK(test::holds(std::span(b.memory).first(32), 1));
}

TEST_CASE_METHOD(Connected, "only a signalled request completes visibly") {
  ibv_send_wr quiet = send(1);
  quiet.send_flags = 0;
  b.receive(b.local(8));
  b.receive(b.local(8));
  a.post(quiet, a.local(8));
  a.post(send(2), a.local(8));
  CHECK(a.next_completion().wr_id == 2);
}

TEST_CASE("full queues refuse more") {
  const Endpoint a;
  const Endpoint silent;
  a.bring_to(IBV_QPS_RTS, a.attributes_for(silent));
  // A provider may have more room than it reports, but not twice as much.
  const auto room_in = [](std::uint32_t reported, const std::function<int()>& post) {
    std::uint32_t taken = 0;
    while (taken < 2 * reported && post() == 0) ++taken;
    CHECK(post() == ENOMEM);
    return taken;
  };
  CHECK(room_in(a.sizes.max_recv_wr, [&] { return a.try_receive(a.local(8)); }) >= queue_depth);
  CHECK(room_in(a.sizes.max_send_wr, [&] { return a.try_post(send(), a.local(8)); }) >= queue_depth);
}

TEST_CASE_METHOD(Connected, "a channel wakes once for each request, and not for what came before it") {
  for (int count = 0; count < 3; ++count) b.receive(b.local(8));
  REQUIRE(a.outcome_of(send(), a.local(8)) == IBV_WC_SUCCESS);
  CHECK(b.next_completion().status == IBV_WC_SUCCESS);
  REQUIRE(ibv_req_notify_cq(b.queue.get(), 0) == 0);
  CHECK_FALSE(is_readable(b.channel->fd, 0));

  a.post(send(), a.local(8));  // Nobody polls.
  ibv_cq* woken = nullptr;
  void* user = nullptr;
  REQUIRE(ibv_get_cq_event(b.channel.get(), &woken, &user) == 0);
  ibv_ack_cq_events(woken, 1);
  CHECK(user == &b);
  a.post(send(), a.local(8));
  for (int count = 0; count < 2; ++count) CHECK(b.next_completion().status == IBV_WC_SUCCESS);
  CHECK_FALSE(is_readable(b.channel->fd, 0));
}

// ---- Keys ----

TEST_CASE_METHOD(Connected, "a remote key opens only its own range, domain and kind of access") {
  const auto opcode = GENERATE(IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE);
  const unsigned needed = opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  Owned<ibv_mr> other;
  ibv_sge target = b.remote();
  SECTION("one byte past the end") { target.addr += b.memory.size() - 7; }
  SECTION("another domain's") { target = a.remote(); }
  SECTION("a region without that access") {
    other = b.register_memory(b.memory, all_access & ~needed);
    target.lkey = other->rkey;
  }
  SECTION("a region that is gone") { b.region.reset(); }
  CHECK(a.outcome_of(rdma(opcode, target), a.local(8)) == IBV_WC_REM_ACCESS_ERR);
  CHECK(a.outcome_of(send(), a.local(8)) == IBV_WC_WR_FLUSH_ERR);
  CHECK(a.state() == IBV_QPS_ERR);
}

TEST_CASE_METHOD(Connected, "a READ of no bytes needs no key") {
  CHECK(a.outcome_of(rdma(IBV_WR_RDMA_READ, {}), {}) == IBV_WC_SUCCESS);
}

TEST_CASE_METHOD(Connected, "a queue pair's own access flags can forbid a WRITE") {
  REQUIRE(b.try_move(IBV_QPS_RTS, {.qp_access_flags = IBV_ACCESS_REMOTE_READ}, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS) ==
          0);
  CHECK(a.outcome_of(rdma(IBV_WR_RDMA_WRITE, b.remote()), a.local(8)) == IBV_WC_REM_INV_REQ_ERR);
}

TEST_CASE_METHOD(Connected, "a local key is checked too") {
  b.receive(b.local(8));
  // rxe reports this as a flush.
  SECTION("another domain's") { CHECK(a.outcome_of(send(), b.local(8)) != IBV_WC_SUCCESS); }
  SECTION("a READ into memory that is registered for reading") {
    const auto closed = a.register_memory(a.memory, 0);
    CHECK(a.outcome_of(rdma(IBV_WR_RDMA_READ, b.remote()), {a.local(8).addr, 8, closed->lkey}) == IBV_WC_LOC_PROT_ERR);
  }
}

TEST_CASE("memory must be mapped, and writable by the adapter if a peer may write it") {
  Endpoint end;
  const auto refusal = [&](void* start, unsigned access) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    return ibv_reg_mr_iova2(end.domain.get(), start, 64, address, access) == nullptr ? errno : 0;
  };
  CHECK(refusal(end.memory.data(), IBV_ACCESS_REMOTE_WRITE) == EINVAL);
  CHECK(refusal(reinterpret_cast<void*>(4096), 0) == EFAULT);
  CHECK(ibv_dealloc_pd(end.domain.get()) == EBUSY);
  CHECK(ibv_destroy_cq(end.queue.get()) == EBUSY);
}

// ---- Peers that are not ready ----

TEST_CASE_METHOD(Connected, "a send that is longer than its receive fails at both ends") {
  b.receive(b.local(8));
  CHECK(a.outcome_of(send(), a.local(9)) != IBV_WC_SUCCESS);
  CHECK(b.next_completion().status != IBV_WC_SUCCESS);
}

TEST_CASE("a send that finds no receive waits for one, or fails, as rnr_retry says") {
  const Endpoint a;
  const Endpoint b;
  ibv_qp_attr attributes = a.attributes_for(b);
  const bool waits = GENERATE(false, true);
  attributes.rnr_retry = waits ? 7 : 1;
  a.bring_to(IBV_QPS_RTS, attributes);
  b.bring_to(IBV_QPS_RTS, b.attributes_for(a));
  REQUIRE(ibv_req_notify_cq(a.queue.get(), 0) == 0);
  a.post(send(), a.local(8));
  if (waits) {
    CHECK_FALSE(is_readable(a.channel->fd, 50));
    b.receive(b.local(8));
  }
  CHECK(a.next_completion().status == (waits ? IBV_WC_SUCCESS : IBV_WC_RNR_RETRY_EXC_ERR));
}

TEST_CASE("a peer that does not answer costs the retries, and then all that follows is flushed") {
  const Endpoint a;
  Endpoint b;
  a.bring_to(IBV_QPS_RTS, impatient(a.attributes_for(b)));
  ibv_qp_attr attributes = b.attributes_for(a);
  SECTION("it is in INIT") { b.bring_to(IBV_QPS_INIT, attributes); }
  SECTION("it is gone") { b.pair.reset(); }
  SECTION("it expects an earlier PSN") {
    attributes.rq_psn -= 100;
    b.bring_to(IBV_QPS_RTS, attributes);
    b.receive(b.local(8));
  }
  ibv_send_wr quiet = send(1);
  quiet.send_flags = 0;
  a.post(quiet, a.local(8));
  a.post(send(2), a.local(8));
  const ibv_wc first = a.next_completion();
  CHECK(first.wr_id == 1);
  CHECK(first.status == IBV_WC_RETRY_EXC_ERR);
  CHECK(a.next_completion().status == IBV_WC_WR_FLUSH_ERR);
}

TEST_CASE("a retry reaches a peer that has since come to RTR") {
  const Endpoint a;
  const Endpoint b;
  a.bring_to(IBV_QPS_RTS, a.attributes_for(b));
  b.bring_to(IBV_QPS_INIT, b.attributes_for(a));
  b.receive(b.local(8));
  REQUIRE(ibv_req_notify_cq(b.queue.get(), 0) == 0);
  a.post(send(), a.local(8));
  CHECK_FALSE(is_readable(b.channel->fd, 20));
  b.bring_to(IBV_QPS_RTR, b.attributes_for(a));
  CHECK(a.next_completion().status == IBV_WC_SUCCESS);
  CHECK(b.next_completion().byte_len == 8);
}

}  // namespace rig
