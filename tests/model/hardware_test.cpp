// What real adapters and hosts need, and the software adapters of the lab do not.
#include <sys/inotify.h>

#include <base/descriptor.hpp>
#include <bmi/diagnose.hpp>

#include "model/rails.hpp"

namespace conformance {
namespace {

std::string fact_of(const bmi::RailSurvey& rail, const std::string& name) {
  const auto found = std::ranges::find(rail.facts, name, &bmi::Fact::name);
  return found != rail.facts.end() ? found->value : "missing";
}

std::uint64_t links_of(Node& node) {
  std::uint64_t links = 0;
  for (const bmi::RailCounters& rail : node->counters().rails) links += rail.links;
  return links;
}

}  // namespace

// irdma reads a scatter entry even for a request that has none, such as one that an earlier transfer has left behind.
TEST_CASE("an idle link's probes do it no harm", "[any]") {
  ModelCluster cluster;
  bmi::Options options = listener_options();
  options.timeout = 2s;
  Node& listener = cluster.add(options);
  const Ends ends = cluster.connect(cluster.add(dialler_options()), listener);
  cluster.exchange(ends, 256 * kib);
  std::ignore = ends.to.receive(1, cluster.room(1));
  const std::uint64_t before = model::counters().reads;
  cluster.run_until([&] { return model::counters().reads >= before + 3; });
  cluster.exchange(ends, 8);
  for (const bmi::RailCounters& rail : ends.from.node->counters().rails) CHECK(rail.errors == 0);
}

TEST_CASE("a pod's address is found far into a shared table, and on no other pod's port", "[pod]") {
  ModelCluster cluster;
  const std::vector<bmi::RailSurvey> rails = must(bmi::survey(dialler_options())).front().rails;
  REQUIRE(rails.size() == 3);
  for (const bmi::RailSurvey& rail : rails) {
    CHECK(fact_of(rail, "addresses") == (rail.device == "mlx5_2" ? "192.0.2.1/24" : "none"));
    CHECK(rail.chosen == (rail.device == "mlx5_2"));
  }
  require_use_of(cluster, cluster.pair(), {"mlx5_2"});
}

TEST_CASE("both ends of a RoCE link have the dialler's traffic class, or their own", "[mlx5-bond][irdma]") {
  const std::optional<std::uint8_t> listeners =
      GENERATE(std::optional<std::uint8_t>(), std::optional<std::uint8_t>(96));
  ModelCluster cluster;
  bmi::Options options = listener_options();
  options.traffic_class = listeners;
  Node& listener = cluster.add(options);
  options = dialler_options();
  options.traffic_class = 106;
  cluster.connect(cluster.add(options), listener);
  const std::vector<model::Connection> ends = model::connections();
  REQUIRE(ends.size() == 2);
  CHECK(ends[0].traffic_class == 106);
  CHECK(ends[0].type_of_service == 106);
  CHECK(ends[1].traffic_class == listeners.value_or(106));
}

TEST_CASE("every InfiniBand link has the service level", "[mlx4]") {
  ModelCluster cluster;
  Node& listener = cluster.add(listening_on("ib://*:0"));
  bmi::Options options = dialler_options();
  options.service_level = 3;
  const Ends ends = connect_through(cluster, cluster.add(options), listener, first_address(listener));
  require_use_of(cluster, ends, {"mlx4_0:1", "mlx4_0:2"});
  for (const model::Connection& connection : model::connections()) CHECK(connection.service_level == 3);
}

TEST_CASE("a listener whose credentials change takes clients, old and new", "[mlx5-ib][irdma]") {
  ModelCluster cluster;
  const Ends old = cluster.pair();
  model::change_credentials();
  cluster.exchange(cluster.connect(cluster.add(dialler_options()), old.to.node), mib);
  cluster.exchange(old, mib);
  cluster.run_until([&] { return old.to.node->arm(); });
}

TEST_CASE("a bond and a fast port get several links, or as many as are asked for", "[mlx5-bond][mlx5-ib][irdma]") {
  const std::map<std::string, unsigned> automatic{{"mlx5-bond", 4}, {"mlx5-ib", 2}, {"irdma", 1}};
  ModelCluster cluster;
  bmi::Options options = with_devices(dialler_options(), model::port_names().front());
  options.links_per_rail = GENERATE(0U, 3U);
  const unsigned wanted = options.links_per_rail != 0 ? options.links_per_rail : automatic.at(model::profile_name());
  Node& listener = cluster.add(listener_options());
  const Ends ends = cluster.connect(cluster.add(options), listener);
  CHECK(links_of(ends.from.node) == 1);
  cluster.exchange(ends, 2 * mib);
  cluster.run_until([&] { return links_of(ends.from.node) == wanted; });
  cluster.run_until([&] {
    cluster.exchange(ends, 8 * mib);
    const auto has_carried = [](const model::Connection& end) { return end.bytes_posted >= 64 * kib; };
    return std::ranges::count_if(model::connections(), has_carried) == wanted;
  });
  CHECK(links_of(ends.from.node) == wanted);
}

TEST_CASE("small messages leave a slow port for a much faster one, with no large message", "[mlx5-ib]") {
  ModelCluster cluster;
  model::set_gigabits("mlx5_0", 25);
  Node& listener = cluster.add(listening_on("ib://*:0"));
  const Ends ends = connect_through(cluster, cluster.add(dialler_options()), listener, first_address(listener));
  cluster.run_until([&] {
    const std::uint64_t before = model::counters().bytes_sent.at("mlx5_0");
    for (int count = 0; count < 10; ++count) {
      cluster.exchange(ends, kib);
      cluster.exchange({ends.to, ends.from}, kib);
    }
    return model::counters().bytes_sent.at("mlx5_0") < before + kib;
  });
}

TEST_CASE("a message of 4 KiB is one send", "[any]") {
  ModelCluster cluster;
  const Ends ends = cluster.pair();
  cluster.exchange(ends, 4 * kib);
  CHECK(model::counters().largest_send_bytes > 4 * kib);
}

TEST_CASE("a dead address costs the subnet manager few queries", "[mlx5-ib]") {
  ModelCluster cluster;
  bmi::Options options = dialler_options();
  options.timeout = 5s;
  Node& dialler = cluster.add(options);
  const End nobody{dialler, must(dialler->lookup("ib://192.0.2.1:4000"))};
  CHECK(cluster.failure(nobody, nobody.tell(0)) == Errc::unreachable);
  CHECK(model::counters().path_queries >= 2);
  CHECK(model::counters().path_queries <= 10);
}

TEST_CASE("only a change that concerns a port has the ports read again", "[mlx5-bond]") {
  ModelCluster cluster;
  cluster.pair();
  cluster.run_for(2500ms);  // What the last case has changed is read again for two seconds.
  // On hardware, each reading of this file asks the HCA's firmware.
  const base::Descriptor readings(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  REQUIRE(inotify_add_watch(readings.get(), "/sys/class/infiniband/mlx5_bond_0/ports/1/state", IN_OPEN) >= 0);
  const auto was_read = [&] {
    std::array<char, 4096> events;
    return read(readings.get(), events.data(), events.size()) > 0;
  };
  const auto add_and_remove = [](const std::string& interface) {
    const std::string address = "198.19.0.1/32 dev " + interface;
    REQUIRE(std::system(("ip address add " + address + " && ip address del " + address).c_str()) == 0);
  };
  add_and_remove("lo");
  add_and_remove("eno1");
  cluster.run_for(300ms);
  CHECK_FALSE(was_read());
  add_and_remove("bond0");
  cluster.run_until(was_read);
}

TEST_CASE("completion queues are spread over the interrupts", "[mlx5-bond]") {
  ModelCluster cluster;
  cluster.pair();
  cluster.pair();
  const std::vector<int> vectors = model::completion_vectors().at("mlx5_bond_0");
  CHECK(std::set(vectors.begin(), vectors.end()).size() >= 4);
}

TEST_CASE("mlx5's ends agree on their enhanced options, however they were connected", "[mlx5-ib]") {
  ModelCluster cluster;
  Node& listener = cluster.add(listener_options());
  require_use_of(cluster, cluster.connect(cluster.add(with_devices(dialler_options(), "mlx5_[01]")), listener),
                 {"mlx5_0", "mlx5_1"});
  const std::vector<model::Connection> ends = model::connections();
  for (const model::Connection& end : ends) {
    CHECK(end.ece.value_or(0) != 0);
    CHECK(end.ece == ends.front().ece);
  }
}

TEST_CASE("no more goes inline than fits mlx5's quickest request", "[mlx5-bond]") {
  CHECK(fact_of(must(bmi::survey(dialler_options())).front().rails.front(), "inline_bytes") == "220");
}

TEST_CASE("EFA is named, and tcp serves", "[efa]") {
  const bmi::RailSurvey rail = must(bmi::survey(dialler_options())).front().rails.front();
  CHECK_FALSE(rail.chosen);
  CHECK_THAT(rail.reason, Catch::Contains("EFA") && !Catch::Contains("IPoIB"));
  ModelCluster cluster;
  Node& listener = cluster.add(with_tcp(listening_on("ib://*:0,tcp://127.0.0.1:0")));
  cluster.exchange(cluster.connect(cluster.add(with_tcp(dialler_options())), listener), mib);
  CHECK(listener.warnings.empty());
}

}  // namespace conformance
