// Rails whose ports have no IP address.
#include "model/rails.hpp"

#include <fmt/core.h>

#include <bmi/diagnose.hpp>
#include <future>

#include "ib/connect/datagram.hpp"
#include "model/contracts/rig.hpp"

namespace conformance {
namespace {

Names hcas(int first, int last) {
  Names names;
  for (int number = first; number <= last; ++number) names.insert(fmt::format("mlx5_{}", number));
  return names;
}

/// Stands in for two hosts: the listener has the first four HCAs, and the dialler the rest.
Ends two_halves(Cluster& cluster, bmi::Options dialler = dialler_options()) {
  Node& listener = cluster.add(with_devices(listening_on("ib://*:0"), "mlx5_[0-3]"));
  dialler.devices = "mlx5_[4-7]";
  return connect_through(cluster, cluster.add(dialler), listener, first_address(listener));
}

}  // namespace

TEST_CASE("eight HCAs with one IP address give eight rails, for one query of the subnet manager", "[mlx5-ib]") {
  ModelCluster cluster;
  Node& listener = cluster.add(listening_on("ib://*:0"));
  bmi::Options options = dialler_options();
  options.links_per_rail = 1;
  const Ends ends = connect_through(cluster, cluster.add(options), listener, first_address(listener));
  require_use_of(cluster, ends, hcas(0, 7));
  cluster.run_until([&] { return linked_rails(listener) == hcas(0, 7); });
  cluster.exchange({ends.to, ends.from}, 16 * mib);
  CHECK(model::counters().path_queries == 1);
  CHECK(ends.from.node.warnings.empty());
  CHECK(listener.warnings.empty());
}

TEST_CASE("`devices` picks any one of the eight, at both ends", "[mlx5-ib]") {
  const std::string device = fmt::format("mlx5_{}", GENERATE(range(0, 8)));
  ModelCluster cluster;
  Node& listener = cluster.add(with_devices(listening_on("ib://*:4000"), device));
  Node& dialler = cluster.add(with_devices(dialler_options(), device));
  const Ends ends = connect_through(cluster, dialler, listener, "ib://192.0.2.1:4000");
  require_use_of(cluster, ends, {device});
  for (const auto& [port, bytes] : model::counters().bytes_sent) CHECK((port == device || bytes < 16 * kib));
}

TEST_CASE("a peer that is reached over tcp moves to the ports that it offers", "[mlx5-ib]") {
  ModelCluster cluster;
  Node& listener = cluster.add(with_tcp(listening_on("tcp://127.0.0.1:0,ib://*:0")));
  Node& dialler = cluster.add(with_tcp(with_devices(dialler_options(), "^mlx5_0")));
  require_use_of(cluster, connect_through(cluster, dialler, listener, first_address(listener, "tcp")), hcas(1, 7));
  CHECK(model::counters().path_queries == 0);
  CHECK(dialler.warnings.empty());
}

TEST_CASE("a listener on one address offers only that port", "[mlx5-ib]") {
  ModelCluster cluster;
  const Ends ends = cluster.pair();
  require_use_of(cluster, ends, hcas(0, 7));
  CHECK(linked_rails(ends.to.node) == Names{"mlx5_0"});
  CHECK(ends.to.node->addresses().size() == 1);
}

TEST_CASE("a listener whose ports have no IP address gives addresses that reach it", "[mlx5-ib]") {
  ModelCluster cluster;
  Node& listener = cluster.add(with_devices(listening_on("ib://*:0"), "mlx5_3"));
  const std::string address = to_string(listener->addresses().back());
  Node& dialler = cluster.add(with_devices(dialler_options(), "mlx5_5"));
  cluster.exchange(connect_through(cluster, dialler, listener, address), mib);
  CHECK(model::counters().connection_requests == 0);
  CHECK_THAT(test::error_of(bmi::Context::open(listening_on(address))).message, Catch::Contains("ib://*"));
}

TEST_CASE("ports on separate fabrics find their partners, and one that has none soon falls quiet", "[mlx5-ib]") {
  ModelCluster cluster;
  // Cabled so that each first guess is wrong, and LIDs repeat from one fabric to the next.
  const std::array<std::pair<int, int>, 8> fabric_and_lid{
      {{0, 1}, {1, 1}, {2, 1}, {3, 1}, {2, 2}, {0, 2}, {1, 2}, {4, 2}}};
  for (std::size_t number = 0; number < fabric_and_lid.size(); ++number) {
    model::move_to_fabric(fmt::format("mlx5_{}", number), fabric_and_lid[number].first);
    model::set_lid(fmt::format("mlx5_{}", number), static_cast<std::uint16_t>(fabric_and_lid[number].second));
  }
  const Ends ends = two_halves(cluster);
  require_use_of(cluster, ends, hcas(4, 6));
  for (const model::Connection& connection : model::connections()) CHECK(!connection.peer_port.empty());
  CHECK(model::counters().timeouts == 0);

  // The port with no partner would send 200 if it never paused.
  cluster.run_for(3s);
  const std::uint64_t before = model::counters().datagrams;
  cluster.run_for(6s);
  CHECK(model::counters().datagrams - before <= 72);
  CHECK(model::counters().path_queries == 1);
}

TEST_CASE("a transfer outlives the loss of such a rail, which is used again when it returns", "[mlx5-ib]") {
  ModelCluster cluster;
  bmi::Options options = dialler_options();
  options.timeout = 4s;
  const Ends ends = two_halves(cluster, options);
  require_use_of(cluster, ends, hcas(4, 7));

  Data& room = cluster.room(32 * mib);
  const OpId receive = ends.to.receive(1, room);
  const OpId send = ends.from.send(1, cluster.pattern(room.size(), 1));
  const std::uint64_t before = model::counters().bytes_sent.at("mlx5_5");
  cluster.run_until(
      [&] { return model::counters().bytes_sent.at("mlx5_5") > before || ends.to.node.has_ended(receive); });
  model::set_port_up("mlx5_5", false);
  model::set_cable_cut("mlx5_6", true);
  model::set_lid("mlx5_3", 900);
  cluster.finish(ends.from, send);
  cluster.finish(ends.to, receive);
  CHECK(test::holds(room, 1));
  require_use_of(cluster, ends, {"mlx5_4", "mlx5_7"});

  model::set_port_up("mlx5_5", true);
  model::set_cable_cut("mlx5_6", false);
  require_use_of(cluster, ends, hcas(4, 7));
}

TEST_CASE("a port that comes up late is found, though nothing announces it", "[mlx5-ib]") {
  ModelCluster cluster;
  model::set_port_up("mlx5_5", false);
  const Ends ends = two_halves(cluster);
  require_use_of(cluster, ends, {"mlx5_4", "mlx5_6", "mlx5_7"});
  cluster.run_for(2500ms);
  model::set_port_up("mlx5_5", true);
  require_use_of(cluster, ends, hcas(4, 7));
}

TEST_CASE("lost datagrams delay a link, and leave no queue pair over", "[mlx5-ib]") {
  ModelCluster cluster;
  model::drop_datagrams(0.3);
  bmi::Options options = dialler_options();
  options.links_per_rail = 1;
  require_use_of(cluster, two_halves(cluster, options), hcas(4, 7));
  CHECK(model::counters().datagrams_dropped > 0);
  cluster.run_until([] { return model::connections().size() == 8; });
}

TEST_CASE("a dialler without the secret gets no connection to such a port", "[mlx5-ib]") {
  const SecretFile right("right");
  const SecretFile wrong("wrong");
  ModelCluster cluster;
  Node& listener = cluster.add(with_secret(with_devices(listening_on("ib://*:0"), "mlx5_3"), right));
  Node& dialler = cluster.add(with_secret(with_devices(dialler_options(), "mlx5_5"), wrong));
  const End from{dialler, must(dialler->lookup(to_string(listener->addresses().back())))};
  const OpId op = from.tell(0);
  cluster.run_until([&] {
    REQUIRE(model::connections().empty());
    return dialler.has_ended(op);
  });
  CHECK(cluster.failure(from, op) == Errc::authentication);
  CHECK(listener.arrivals.empty());
}

TEST_CASE("such links keep to the partition of the listener's address", "[mlx5-ib]") {
  ModelCluster cluster;
  model::set_pkeys("mlx5_0", {0x8123, 0xffff});
  model::set_pkeys("mlx5_1", {0xffff, 0x0123, 0x8123});
  Node& listener = cluster.add(listener_options());
  const Ends ends = cluster.connect(cluster.add(with_devices(dialler_options(), "mlx5_[0-2]")), listener);
  require_use_of(cluster, ends, hcas(0, 1));
  for (const model::Connection& connection : model::connections()) CHECK(connection.pkey == 0x8123);
}

TEST_CASE("try_peer() tries such rails, and separate fabrics are no failure", "[mlx5-ib]") {
  ModelCluster cluster;
  for (const char* port : {"mlx5_1", "mlx5_5"}) model::move_to_fabric(port, 1);
  // In the second case the port with the IP address only introduces the others.
  const bool selects_first = GENERATE(true, false);
  Node& listener = cluster.add(with_devices(listening_on("ib://*:0"), selects_first ? "mlx5_[01]" : "mlx5_[12]"));
  auto trying = std::async(std::launch::async, [&, address = first_address(listener)] {
    return bmi::try_peer(with_devices(dialler_options(), selects_first ? "mlx5_[45]" : "mlx5_[05]"), address);
  });
  cluster.run_until([&] { return trying.wait_for(0s) == std::future_status::ready; });
  std::multiset<std::string> working;
  for (const bmi::Trial& trial : must(trying.get())) {
    CHECK(trial.tried == !trial.error);
    if (!trial.error) working.insert(trial.device);
  }
  CHECK(working == std::multiset<std::string>{selects_first ? "mlx5_4" : "mlx5_0", "mlx5_5"});
}

TEST_CASE("a stranger's long datagram costs a listener none of those that follow it", "[mlx5-ib]") {
  ModelCluster cluster;
  Node& listener = cluster.add(with_devices(listening_on("ib://*:0"), "mlx5_3"));
  const bmi::Address address = listener->addresses().back();
  const rig::Endpoint stranger(IBV_QPT_UD, rig::Port::named("mlx5_5"));
  const rig::Endpoint beside_listener(IBV_QPT_UD, rig::Port::named("mlx5_3"));
  stranger.bring_to(IBV_QPS_RTS, stranger.attributes_for(beside_listener));
  const auto handle = stranger.address_of(beside_listener);
  ibv_send_wr request = rig::datagram(*handle, beside_listener, bmi::ib::datagram_key);
  request.wr.ud.remote_qpn = static_cast<std::uint32_t>(std::stoul(address.host.substr(address.host.find("qp_") + 3)));
  for (const std::size_t size : {1U, 89U, 4096U})
    REQUIRE(stranger.outcome_of(request, stranger.local(size)) == IBV_WC_SUCCESS);

  connect_through(cluster, cluster.add(with_devices(dialler_options(), "mlx5_5")), listener, to_string(address));
  CHECK(model::counters().datagrams_dropped == 0);
}

TEST_CASE("a listener's datagram queue that fails is started again, at the same address", "[mlx5-ib]") {
  ModelCluster cluster;
  Node& listener = cluster.add(with_devices(listening_on("ib://*:0"), "mlx5_3"));
  const std::string address = to_string(listener->addresses().back());
  model::fail_datagram_queues();
  const Ends ends = connect_through(cluster, cluster.add(with_devices(dialler_options(), "mlx5_5")), listener, address);
  cluster.exchange(ends, mib);
}

TEST_CASE("a listener's datagram queue that cannot start twice is replaced", "[irdma]") {
  ModelCluster cluster;
  Node& listener = cluster.add(listening_on("ib://*:0"));
  const std::vector<std::uint32_t> before = model::datagram_queues();
  REQUIRE(before.size() == 1);
  model::fail_datagram_queues();
  cluster.run_until([] { return !model::datagram_queues().empty(); });
  const std::uint32_t number = model::datagram_queues().front();
  CHECK(number != before.front());
  CHECK(model::counters().queue_pairs == 1);
  const std::string address = fmt::format("ib://gid_fe80--2-c9ff-fe00-10.qp_{}", number);
  cluster.exchange(connect_through(cluster, cluster.add(dialler_options()), listener, address), mib);
}

TEST_CASE("two ports on one subnet both carry data, whichever answers ARP", "[mlx4]") {
  ModelCluster cluster;
  model::answer_arp_from("mlx4_0:1");
  Node& listener = cluster.add(listening_on("ib://*:4000"));
  const Ends ends = connect_through(cluster, cluster.add(dialler_options()), listener, "ib://192.0.2.1:4000");
  require_use_of(cluster, ends, {"mlx4_0:1", "mlx4_0:2"});
  cluster.run_until([&] { return linked_rails(listener) == Names{"mlx4_0:1", "mlx4_0:2"}; });

  bmi::Options impatient = dialler_options();
  impatient.timeout = 1s;
  Node& other = cluster.add(impatient);
  const End to_second{other, must(other->lookup("ib://192.0.2.2:4000"))};
  const bmi::Completion refused = cluster.await(to_second, to_second.tell(0));
  REQUIRE(refused.error);
  CHECK_THAT(refused.error->message, Catch::Contains("arp_ignore"));
}

}  // namespace conformance
