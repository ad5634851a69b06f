// What rdma_cm must do, on the model and on a real kernel's adapter alike.
#include <catch2/catch.hpp>

#include "model/contracts/rig.hpp"
#include "support/pattern.hpp"
#include "support/process.hpp"

namespace rig {
namespace {

using Data = std::vector<std::byte>;

constexpr int no_such_service = 8;
constexpr int rejected_by_program = 28;

Data padded(Data data, std::size_t size) {
  data.resize(size);
  return data;
}

struct Dialling {
  Event request(const Data& private_data = {}) {
    rdma_conn_param terms = terms_of(a, private_data);
    REQUIRE(rdma_connect(dialler, &terms) == 0);
    return listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  }

  /// Returns what the dialler hears.
  Event accept(rdma_cm_id* acceptor, const Data& private_data = {}) {
    make_ready(b, acceptor);
    rdma_conn_param terms = terms_of(b, private_data);
    REQUIRE(rdma_accept(acceptor, &terms) == 0);
    Event reply = dialling.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
    make_ready(a, dialler);
    REQUIRE(rdma_establish(dialler) == 0);
    listening.expect(RDMA_CM_EVENT_ESTABLISHED);
    return reply;
  }

  Endpoint a;
  Endpoint b;
  Channel listening;
  Channel dialling;
  sockaddr_in address = listening.listen();
  rdma_cm_id* dialler = dialling.route_to(address);
};

}  // namespace

TEST_CASE_METHOD(Dialling, "private data is padded to 56 bytes in a request, and to 196 in a reply") {
  const Data hello = test::pattern(36, 1);
  const Event asked = request(hello);
  CHECK(asked.private_data == padded(hello, 56));
  CHECK(asked.terms.qp_num == a.pair->qp_num);
  CHECK(accept(asked.id, hello).private_data == padded(hello, 196));
  b.receive(b.local(8));
  CHECK(a.outcome_of(send(), a.local(8)) == IBV_WC_SUCCESS);
  CHECK(b.next_completion().status == IBV_WC_SUCCESS);
}

TEST_CASE_METHOD(Dialling, "more private data than fits is refused") {
  const Data too_much(197);
  SECTION("in a request") {
    rdma_conn_param terms = terms_of(a, std::span(too_much).first(57));
    CHECK(rdma_connect(dialler, &terms) == -1);
  }
  SECTION("in a reply") {
    rdma_conn_param terms = terms_of(b, too_much);
    CHECK(rdma_accept(request().id, &terms) == -1);
  }
  SECTION("in a rejection") { CHECK(rdma_reject(request().id, too_much.data(), 149) == -1); }
}

TEST_CASE_METHOD(Dialling, "a rejection has reason 28, and 148 bytes") {
  Data said;
  SECTION("by rdma_reject") {
    said = test::pattern(36, 1);
    REQUIRE(rdma_reject(request().id, said.data(), 36) == 0);
  }
  SECTION("by destroying the id") { listening.destroy(request().id); }
  const Event answer = dialling.expect(RDMA_CM_EVENT_REJECTED);
  CHECK(answer.status == rejected_by_program);
  CHECK(answer.private_data == padded(said, 148));
}

TEST_CASE_METHOD(Dialling, "a port number where nothing listens gives reason 8") {
  address.sin_port = htons(1);
  rdma_conn_param terms = terms_of(a);
  REQUIRE(rdma_connect(dialling.route_to(address), &terms) == 0);
  CHECK(dialling.expect(RDMA_CM_EVENT_REJECTED).status == no_such_service);
}

TEST_CASE_METHOD(Dialling, "a dialler that gives up before it is accepted raises no event, and cannot be accepted") {
  rdma_cm_id* const acceptor = request().id;
  dialling.destroy(dialler);
  test::wait_until("the rejection", [&] {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
    int mask = 0;
    return rdma_init_qp_attr(acceptor, &attributes, &mask) != 0;
  });
  Channel member;
  const bool moves = GENERATE(false, true);
  if (moves) listening.hand_over(acceptor, member);
  rdma_conn_param terms = terms_of(b);
  CHECK(rdma_accept(acceptor, &terms) == -1);
  CHECK_FALSE(is_readable(listening.get()->fd, 0));
  CHECK_FALSE(is_readable(member.get()->fd, 0));
}

TEST_CASE_METHOD(Dialling, "destroying an id disconnects its peer, and leaves both queue pairs as they are") {
  accept(request().id);
  dialling.destroy(dialler);
  listening.expect(RDMA_CM_EVENT_DISCONNECTED);
  CHECK(a.state() == IBV_QPS_RTS);
  CHECK(b.state() == IBV_QPS_RTS);
}

TEST_CASE_METHOD(Dialling, "a request that has moved outlives its listener, and has its events on the new channel") {
  Channel member;
  rdma_cm_id* acceptor = nullptr;
  {
    Channel first;
    Channel between;
    dialler = dialling.route_to(first.listen());
    rdma_conn_param offer = terms_of(a);
    REQUIRE(rdma_connect(dialler, &offer) == 0);
    acceptor = first.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    first.hand_over(acceptor, between);
    between.hand_over(acceptor, member);
  }
  SECTION("accepted") {
    make_ready(b, acceptor);
    rdma_conn_param terms = terms_of(b);
    REQUIRE(rdma_accept(acceptor, &terms) == 0);
    dialling.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
    REQUIRE(rdma_establish(dialler) == 0);
    CHECK(member.expect(RDMA_CM_EVENT_ESTABLISHED).id == acceptor);
  }
  SECTION("rejected") {
    const Data said = test::pattern(56, 1);
    REQUIRE(rdma_reject(acceptor, said.data(), 56) == 0);
    CHECK(dialling.expect(RDMA_CM_EVENT_REJECTED).private_data == padded(said, 148));
  }
}

TEST_CASE_METHOD(Dialling, "an event that is yet to be read moves with its id") {
  Channel member;
  rdma_cm_id* const acceptor = request().id;
  accept(acceptor);
  dialling.destroy(dialler);
  REQUIRE(is_readable(listening.get()->fd, 30'000));
  listening.hand_over(acceptor, member);
  CHECK_FALSE(is_readable(listening.get()->fd, 0));
  CHECK(member.expect(RDMA_CM_EVENT_DISCONNECTED).id == acceptor);
}

TEST_CASE_METHOD(Dialling, "an address and port number can be bound once") {
  rdma_cm_id* second = nullptr;
  REQUIRE(rdma_create_id(listening.get(), &second, nullptr, RDMA_PS_TCP) == 0);
  const Owned<rdma_cm_id> owner(second, rdma_destroy_id);
  const int error = rdma_bind_addr(second, reinterpret_cast<sockaddr*>(&address)) == 0 ? 0 : errno;
  CHECK(error == EADDRINUSE);
}

TEST_CASE_METHOD(Dialling, "on RoCE the dialler's type of service is the traffic class of both ends") {
  dialler = dialling.route_to(address, 106);
  ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  rdma_cm_id* const acceptor = request().id;
  accept(acceptor);
  const bool is_roce = a.port.query().link_layer == IBV_LINK_LAYER_ETHERNET;
  for (rdma_cm_id* id : {dialler, acceptor}) {
    REQUIRE(rdma_init_qp_attr(id, &attributes, &mask) == 0);
    CHECK(attributes.ah_attr.grh.traffic_class == (is_roce ? 106 : 0));
  }
}

}  // namespace rig
