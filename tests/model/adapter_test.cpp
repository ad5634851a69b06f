// The model's own strictness, habits and controls. What it shares with a real adapter is in contracts/.
#include <sys/mman.h>

#include <csignal>

#include "model/contracts/rig.hpp"
#include "model/harness.hpp"
#include "support/process.hpp"
#include "unit/ib/remapping.hpp"

namespace rig {
namespace {

using conformance::Restorer;

/// Requires that there has been one violation since the last call, and that it says `words`.
void expect_violation(const std::string& words) {
  const std::vector<std::string> seen = model::take_violations();
  REQUIRE(seen.size() == 1);
  CHECK_THAT(seen.front(), Catch::Contains(words));
}

/// Whether a datagram gets from one to the other. The model delivers it before it completes.
bool datagram_arrives(const Endpoint& from, const Endpoint& to, ibv_ah& address) {
  to.receive(to.local(100));
  REQUIRE(from.outcome_of(datagram(address, to), from.local(8)) == IBV_WC_SUCCESS);
  return to.poll().has_value();
}

/// What a queue pair with 12 entries is granted, or nothing if it is refused.
std::optional<std::uint32_t> inline_bytes_for(std::uint32_t asked) {
  const Endpoint end;
  ibv_qp_init_attr wanted{
      .send_cq = end.queue.get(), .recv_cq = end.queue.get(), .cap = {8, 8, 12, 1, asked}, .qp_type = IBV_QPT_RC};
  const Owned<ibv_qp> pair(ibv_create_qp(end.domain.get(), &wanted), ibv_destroy_qp);
  return pair ? std::optional(wanted.cap.max_inline_data) : std::nullopt;
}

}  // namespace

// ---- Strictness ----

TEST_CASE("a violation that is not tolerated ends the program, and says what it was", "[mlx4]") {
  test::Setup setup;
  setup.environment = {"BMI_MODEL_SEED"};
  const auto outcome = test::run({"/proc/self/exe", "sends in RESET"}, setup);
  CHECK(outcome.status == -SIGABRT);
  CHECK_THAT(outcome.err, Catch::Contains("VIOLATION: ibv_post_send: the queue pair is in RESET"));
}

TEST_CASE("sends in RESET", "[.]") {
  const Endpoint end;
  end.post(send(), end.local(1));
}

TEST_CASE_METHOD(Restorer, "a request holds its slot until a completion is polled", "[mlx4]") {
  model::tolerate_violations();
  const Endpoint a;
  const Endpoint b;
  connect(a, b);
  ibv_send_wr quiet = rdma(IBV_WR_RDMA_WRITE, b.remote());
  quiet.send_flags = 0;
  for (std::uint32_t count = 0; count < queue_depth; ++count) a.post(quiet, a.local(1));
  test::wait_until("the WRITEs", [] { return model::counters().bytes_received["mlx4_0:1"] == queue_depth; });
  CHECK(a.try_post(quiet, a.local(1)) == ENOMEM);
  expect_violation("a send queue of 8 is full");
}

TEST_CASE_METHOD(Restorer, "a completion queue overruns at its stated size", "[mlx4]") {
  model::tolerate_violations();
  const Endpoint a;
  const Endpoint b(IBV_QPT_RC, Port::under_test(), 1);
  connect(a, b);
  for (int count = 0; count < 2; ++count) {
    b.receive(b.local(8));
    REQUIRE(a.outcome_of(send(), a.local(8)) == IBV_WC_SUCCESS);
  }
  expect_violation("overran");
}

TEST_CASE_METHOD(Restorer, "an address handle is in use until its send's completion is polled", "[mlx4]") {
  model::tolerate_violations();
  const Endpoint end(IBV_QPT_UD);
  connect(end, end);
  end.post(datagram(*end.address_of(end), end), end.local(8));
  expect_violation("an address handle is destroyed");
}

TEST_CASE_METHOD(Restorer, "queues and regions share the locked-memory limit", "[mlx5-ib]") {
  const std::size_t before = model::counters().locked_bytes;
  Endpoint end;
  const conformance::LockedMemoryLimit limit(model::counters().locked_bytes);
  CHECK_THROWS_WITH(end.register_memory(std::span(end.memory).first(1), 0), Catch::Contains("Cannot allocate"));
  CHECK(ibv_create_cq(end.port.context, 1, nullptr, nullptr, 0) == nullptr);
  end.region.reset();
  CHECK(model::counters().locked_bytes > before);
  CHECK_NOTHROW(end.register_memory(std::span(end.memory).first(1), 0));
}

TEST_CASE_METHOD(Restorer, "a pinned region keeps its old pages", "[mlx4]") {
  Endpoint a;
  const Endpoint b;
  connect(a, b);
  if (!model::pin_pages()) {
    WARN("skipped: this host forbids io_uring");
    return;
  }
  const test::Mapping mapping(a.memory.size());
  const bmi::Bytes bytes = mapping.bytes();
  test::fill(bytes, 1);
  const auto region = b.register_memory(bytes, all_access);
  REQUIRE(model::counters().pinned_regions == 1);
  const ibv_sge remote{reinterpret_cast<std::uintptr_t>(bytes.data()), 0, region->rkey};
  test::Mapping::map(bytes.data(), bytes.size());
  test::fill(bytes, 2);
  REQUIRE(a.outcome_of(rdma(IBV_WR_RDMA_READ, remote), a.local(bytes.size())) == IBV_WC_SUCCESS);
  CHECK(test::holds(a.memory, 1));
  REQUIRE(a.outcome_of(rdma(IBV_WR_RDMA_WRITE, remote), a.local(bytes.size())) == IBV_WC_SUCCESS);
  CHECK(test::holds(bytes, 2));
}

TEST_CASE("under a seed bytes land late, and a send overtakes a READ", "[mlx4]") {
  test::Setup setup;
  setup.environment = {"BMI_MODEL_SEED=1"};
  CHECK(test::run({"/proc/self/exe", "waits for a send to overtake a READ"}, setup).status == 0);
}

TEST_CASE("waits for a send to overtake a READ", "[.]") {
  const Endpoint a;
  const Endpoint b;
  connect(a, b);
  bool overtook = false;
  for (int round = 0; round < 10'000 && !overtook; ++round) {
    model::reset_counters();
    b.receive(b.local(8));
    a.post(rdma(IBV_WR_RDMA_READ, b.remote()), a.local(100));
    a.post(send(), {});
    while (!b.poll()) continue;
    overtook = model::counters().bytes_received["mlx4_0:1"] < 100;
    for (int count = 0; count < 2; ++count) REQUIRE(a.next_completion().status == IBV_WC_SUCCESS);
  }
  CHECK(overtook);
}

// ---- Providers ----

TEST_CASE("inline sizes are rounded, or refused, as each provider does", "[mlx5-ib][mlx4][irdma]") {
  const std::string profile = model::profile_name();
  if (profile == "irdma") {
    CHECK(inline_bytes_for(101) == 101U);
    CHECK_FALSE(inline_bytes_for(102));
  } else {
    CHECK(inline_bytes_for(220) == (profile == "mlx4" ? 448U : 252U));
  }
}

TEST_CASE_METHOD(Restorer, "irdma takes a READ's first entry even if there are none", "[irdma][mlx5-bond]") {
  model::tolerate_violations();
  const Endpoint a;
  const Endpoint b;
  connect(a, b);
  ibv_sge stale = a.local(8);
  ibv_send_wr probe = rdma(IBV_WR_RDMA_READ, {});
  probe.sg_list = &stale;
  CHECK(a.outcome_of(probe, {}) == (model::profile_name() == "irdma" ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS));
}

TEST_CASE("only mlx5 has ECE, whose options show once the queue pair is in RTR", "[mlx5-bond][mlx4]") {
  const Endpoint end;
  ibv_ece ece{};
  const int error = ibv_query_ece(end.pair.get(), &ece);
  REQUIRE(error == (model::profile_name() == "mlx4" ? EOPNOTSUPP : 0));
  if (error != 0) return;
  const std::uint32_t supported = std::exchange(ece.options, UINT32_MAX);
  REQUIRE(ibv_set_ece(end.pair.get(), &ece) == 0);
  connect(end, end);
  REQUIRE(ibv_query_ece(end.pair.get(), &ece) == 0);
  CHECK(ece.options == supported);
  CHECK(model::connections().at(0).ece == UINT32_MAX);
}

TEST_CASE("EFA has datagrams and no reliable connections", "[efa]") {
  const Port port = Port::named("rdmap0s6");
  CHECK(port.context->device->node_type == IBV_NODE_UNSPECIFIED);
  CHECK_THROWS_WITH(Endpoint(IBV_QPT_RC, port), Catch::Contains("not supported"));
  CHECK_NOTHROW(Endpoint(IBV_QPT_UD, port));
}

// ---- The fabric ----

TEST_CASE_METHOD(Restorer, "each change to the fabric stops datagrams, until it is undone", "[mlx5-ib]") {
  const Endpoint a(IBV_QPT_UD, Port::named("mlx5_1"));
  const Endpoint b(IBV_QPT_UD, Port::named("mlx5_2"));
  connect(a, b);
  const auto address = a.address_of(b);
  SECTION("another fabric") { model::move_to_fabric("mlx5_2", 1); }
  SECTION("a port that is down") { model::set_port_up("mlx5_2", false); }
  SECTION("a cut cable") { model::set_cable_cut("mlx5_1", true); }
  SECTION("another LID") { model::set_lid("mlx5_2", 99); }
  SECTION("another partition") { model::set_pkeys("mlx5_2", {0x8001}); }
  SECTION("two limited members") {
    model::set_pkeys("mlx5_1", {0x7fff});
    model::set_pkeys("mlx5_2", {0x7fff});
  }
  SECTION("loss") { model::drop_datagrams(1); }
  CHECK_FALSE(datagram_arrives(a, b, *address));
  CHECK(model::counters().datagrams_dropped == 1);
  model::restore();
  CHECK(datagram_arrives(a, b, *address));
}

TEST_CASE_METHOD(Restorer, "a port's change shows in sysfs, and raises an event", "[mlx5-ib]") {
  const Owned<ibv_context> context(ibv_open_device(Port::named("mlx5_0").context->device), ibv_close_device);
  const auto next_event = [&] {
    ibv_async_event event{};
    REQUIRE(is_readable(context->async_fd, 0));
    REQUIRE(ibv_get_async_event(context.get(), &event) == 0);
    ibv_ack_async_event(&event);
    return event.event_type;
  };
  model::set_lid("mlx5_0", 0x63);
  CHECK(next_event() == IBV_EVENT_LID_CHANGE);
  CHECK(test::read_file("/sys/class/infiniband/mlx5_0/ports/1/lid") == "0x63\n");
  model::set_port_up("mlx5_0", false);
  CHECK(next_event() == IBV_EVENT_PORT_ERR);
  CHECK(test::read_file("/sys/class/infiniband/mlx5_0/ports/1/state") == "1: DOWN\n");
  CHECK(test::read_file("/sys/class/net/ib0/carrier") == "0\n");
}

TEST_CASE_METHOD(Restorer, "if the other port answers ARP, the kernel rejects with a bare 28", "[mlx4]") {
  const Endpoint end;
  Channel listening;
  Channel dialling;
  model::answer_arp_from("mlx4_0:1");
  rdma_conn_param terms = terms_of(end);
  REQUIRE(rdma_connect(dialling.route_to(listening.listen("192.0.2.2")), &terms) == 0);
  const Event answer = dialling.expect(RDMA_CM_EVENT_REJECTED);
  CHECK(answer.status == 28);
  CHECK(answer.private_data == conformance::Data(148));
  CHECK(model::counters().path_queries == 1);
}

TEST_CASE_METHOD(Restorer, "after a change of credentials an old channel stays readable, and gives EACCES", "[mlx4]") {
  const Endpoint end;
  Channel old;
  const sockaddr_in address = old.listen();
  model::change_credentials();
  Channel fresh;
  rdma_conn_param terms = terms_of(end);
  REQUIRE(rdma_connect(fresh.route_to(address), &terms) == 0);
  CHECK_THROWS_WITH(old.next_event(), Catch::Contains("Permission denied"));
  CHECK(is_readable(old.get()->fd, 0));
}

}  // namespace rig
