#include "model/harness.hpp"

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

}  // namespace conformance
