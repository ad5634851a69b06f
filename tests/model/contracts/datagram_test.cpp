// What UD queue pairs must do, on the model and on a real kernel's adapter alike.
#include <catch2/catch.hpp>
#include <cstring>

#include "model/contracts/rig.hpp"
#include "support/pattern.hpp"

namespace rig {
namespace {

constexpr std::size_t header_bytes = sizeof(ibv_grh);

struct Datagrams {
  Datagrams() { connect(a, b); }

  void send_to_b(std::size_t size, std::uint32_t key = qkey) const {
    REQUIRE(a.outcome_of(datagram(*to_b, b, key), a.local(size)) == IBV_WC_SUCCESS);
  }

  Endpoint a{IBV_QPT_UD};
  Endpoint b{IBV_QPT_UD};
  Owned<ibv_ah> to_b = a.address_of(b);
};

}  // namespace

TEST_CASE("a UD queue pair needs a qkey, and takes no access flags or path") {
  const Endpoint end(IBV_QPT_UD);
  const ibv_qp_attr attributes = end.attributes_for(end);
  CHECK(end.try_move(IBV_QPS_INIT, attributes, init_mask) == EINVAL);
  CHECK(end.try_move(IBV_QPS_INIT, attributes, init_mask | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS) == EINVAL);
  end.bring_to(IBV_QPS_INIT, attributes);
  CHECK(end.try_move(IBV_QPS_RTR, attributes, IBV_QP_STATE | IBV_QP_AV) == EINVAL);
  end.bring_to(IBV_QPS_RTR, attributes);
  CHECK(end.try_move(IBV_QPS_RTS, attributes, IBV_QP_STATE) == EINVAL);
}

TEST_CASE_METHOD(Datagrams, "a datagram lands behind 40 bytes, and names its sender") {
  test::fill(std::span(a.memory).first(100), 1);
  b.receive(b.local(header_bytes + 100));
  send_to_b(100);
  const ibv_wc arrived = b.next_completion();
  REQUIRE(arrived.status == IBV_WC_SUCCESS);
  CHECK(arrived.byte_len == header_bytes + 100);
  CHECK(arrived.src_qp == a.pair->qp_num);
  CHECK(test::holds(std::span(b.memory).subspan(header_bytes, 100), 1));

  const ibv_ah_attr path = b.port.path_to(a.port);
  CHECK(((arrived.wc_flags & IBV_WC_GRH) != 0) == (path.is_global != 0));
  if (path.is_global == 0) {
    CHECK(arrived.slid == path.dlid);
  } else {
    // The header ends with the source's IPv4 address, and the destination's.
    CHECK(std::memcmp(&b.memory[header_bytes - 8], &path.grh.dgid.raw[12], 4) == 0);
  }
}

TEST_CASE_METHOD(Datagrams, "a datagram with a wrong qkey, or with no receive, is dropped in silence") {
  SECTION("a wrong qkey") {
    b.receive(b.local(100));
    send_to_b(1, qkey + 1);
  }
  SECTION("no receive") {
    send_to_b(1);
    REQUIRE(ibv_req_notify_cq(b.queue.get(), 0) == 0);
    CHECK_FALSE(is_readable(b.channel->fd, 500));  // The sender's completion does not show that it has arrived.
    b.receive(b.local(100));
  }
  send_to_b(2);
  CHECK(b.next_completion().byte_len == header_bytes + 2);
}

TEST_CASE_METHOD(Datagrams, "a datagram may fill the MTU, and a longer one never arrives") {
  const std::size_t mtu = std::size_t{128} << static_cast<unsigned>(a.port.query().active_mtu);
  const Endpoint other(IBV_QPT_UD);
  other.bring_to(IBV_QPS_RTS, other.attributes_for(b));
  const auto address = other.address_of(b);
  b.receive(b.local(2 * mtu));
  // Adapters differ in what they tell the sender.
  if (other.try_post(datagram(*address, b), other.local(mtu + 1)) == 0) std::ignore = other.next_completion();
  send_to_b(mtu);
  CHECK(b.next_completion().byte_len == header_bytes + mtu);
}

}  // namespace rig
