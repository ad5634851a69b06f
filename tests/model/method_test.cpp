#include "model/rails.hpp"

namespace conformance {

TEST_CASE("contexts that have closed leave nothing on the adapter", "[any]") {
  {
    ModelCluster cluster;
    cluster.exchange(cluster.pair(), 2 * mib);
    CHECK(model::counters().queue_pairs >= 2);
  }
  const model::Counters left = model::counters();
  CHECK(left.queue_pairs == 0);
  CHECK(left.address_handles == 0);
  CHECK(left.regions == 0);
  CHECK(left.locked_bytes == 0);
}

TEST_CASE("a transfer outlives a port that goes down and returns", "[any]") {
  ModelCluster cluster;
  const auto [from, to] = cluster.pair();
  const std::string port = model::connections().front().port;
  model::set_port_up(port, false);
  Data& room = cluster.room(mib);
  const OpId receive = to.receive(1, room);
  const OpId send = from.send(1, cluster.pattern(mib, 1));
  cluster.run_until([&] { return std::ranges::count(model::connections(), port, &model::Connection::port) == 0; });
  model::set_port_up(port, true);
  cluster.finish(from, send);
  cluster.finish(to, receive);
  CHECK(test::holds(room, 1));
}

// The sanitizers need a pipe to check an object's type, and without one they report a wrong type.
#ifndef MODEL_IS_SANITIZED
TEST_CASE("running out of descriptors cuts no link, and a change in that time is seen afterwards", "[mlx5-ib]") {
  ModelCluster cluster;
  Node& listener = cluster.add(with_devices(listening_on("ib://*:0"), "mlx5_0"));
  Node& bystander = cluster.add(with_devices(listening_on("ib://*:0"), "mlx5_3"));
  Node& dialler = cluster.add(with_devices(dialler_options(), "mlx5_0"));
  const Ends ends = connect_through(cluster, dialler, listener, first_address(listener));
  const std::uint32_t first_link = model::connections().front().number;

  model::set_lid("mlx5_3", 777);
  {
    const DescriptorLimit none(0);
    cluster.run_for(3s);  // Longer than the ports are read again after any change.
  }
  REQUIRE_FALSE(model::connections().empty());
  CHECK(model::connections().front().number == first_link);
  cluster.exchange(ends, kib);
  cluster.run_until([&] { return bystander.address().find("lid_777") != std::string::npos; });
}
#endif

TEST_CASE("gets and puts move by RDMA, and the listener posts every verb, whichever end owns the memory", "[mlx5-ib]") {
  constexpr std::size_t size = 4 * mib;
  const bool listener_owns = GENERATE(false, true);
  const bool puts = GENERATE(false, true);
  CAPTURE(listener_owns, puts);
  ModelCluster cluster;
  const std::vector<Node*> group = cluster.add_group(with_devices(listening_on("ib://*:0"), "mlx5_3"), 2);
  Node& dialler = cluster.add(with_devices(dialler_options(), "mlx5_5"));
  const Ends ends = cluster.connect(dialler, group, to_string((*group[0])->addresses().back()));
  const End& owner = listener_owns ? ends.to : ends.from;
  const End& user = listener_owns ? ends.from : ends.to;
  Data& source = cluster.pattern(size, 1);
  Data& target = cluster.room(size);
  const bmi::Token token = owner.expose(puts ? target : source, bmi::Access::read_write).token;
  cluster.finish(user, puts ? user.put(token, 0, source) : user.get(token, 0, target));
  CHECK(test::holds(target, 1));

  std::map<std::string, std::uint64_t> posted;
  for (const model::Connection& connection : model::connections()) posted[connection.port] += connection.bytes_posted;
  CHECK(posted["mlx5_3"] >= size);
  CHECK(posted["mlx5_5"] < 16 * kib);
  CHECK(total(owner.node, &bmi::RailCounters::bytes_copied) == 0);
  CHECK(total(user.node, &bmi::RailCounters::bytes_copied) == 0);
}

}  // namespace conformance
