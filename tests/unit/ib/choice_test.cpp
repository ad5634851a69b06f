// Port choice on a host that no lab can be: InfiniBand, two ports on one HCA, and NUMA.
#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "ib/topology/inventory.hpp"
#include "ib/topology/plan.hpp"
#include "support/must.hpp"
#include "support/process.hpp"

namespace bmi::ib {
namespace {

using Catch::Contains;

class FakeHost {
 public:
  FakeHost() {
    add_hca("mlx4_0", 0, "1: CA");
    add_infiniband_port("mlx4_0/ports/1", "ib0", "4: ACTIVE", "40", "a1");
    add_infiniband_port("mlx4_0/ports/2", "ib1", "2: INIT", "40", "a2");
    add_hca("mlx5_1", 1, "1: CA");
    add_infiniband_port("mlx5_1/ports/1", "ib2", "4: ACTIVE", "56", "b1");
    add_hca("mlx5_10", 0, "1: CA");
    add_ethernet_port("mlx5_10/ports/1", "100");
    for (int index = 0; index < 64; ++index) put(fmt::format("infiniband/mlx5_10/ports/1/gids/{}", index), "::");
    add_gid(0, "fe80::4", "eth4");
    add_gid(1, "fe80::5", "ens1f0");  // In another namespace.
    add_gid(2, "::ffff:10.4.0.1", "eth4");
    add_gid(3, "::ffff:10.4.0.77", "eth4");  // Another container's.
    add_gid(60, "fd07::1", "eth4.7");
    add_hca("cxgb4_0", 1, "4: RNIC");
    add_ethernet_port("cxgb4_0/ports/1", "25");
    put("net/eth9/address", "00:07:43:00:00:09");
    put("net/eth0/address", "00:07:43:00:00:01");

    const auto own = [](const char* interface, const char* address, unsigned bits) {
      return base::InterfaceAddress{interface, *base::SocketAddress::parse(address), bits, true};
    };
    ports = list_ports(
        root_.path(), std::vector{own("ib0", "10.1.0.1", 16), own("ib0", "fe80::1", 64), own("ib1", "10.2.0.1", 16),
                                  own("ib2", "10.1.0.2", 16), own("eth4", "10.4.0.1", 24), own("eth4.7", "fd07::1", 64),
                                  own("eth4", "fe80::4", 64), own("eth0", "192.168.0.1", 24)});
  }

  [[nodiscard]] std::string selected(std::string_view devices) const {
    const Selector selector = test::must(Selector::parse(devices));
    std::vector<std::string> names;
    for (const Port& port : ports) {
      if (selector.selects(port)) names.push_back(port.name);
    }
    return fmt::format("{}", fmt::join(names, " "));
  }

  [[nodiscard]] method::RoutePlan plan(std::string_view devices, const std::vector<std::string>& hosts,
                                       const std::vector<int>& distances = {},
                                       const std::string& routed_from = "192.168.0.1") const {
    std::vector<Target> targets;
    targets.reserve(hosts.size());
    for (const auto& host : hosts) {
      targets.push_back({{"ib", host, 1}, *base::SocketAddress::parse(host), base::SocketAddress::parse(routed_from)});
    }
    return plan_routes(ports, {.by_ip = targets}, test::must(Selector::parse(devices)), distances);
  }

  [[nodiscard]] method::RoutePlan plan_direct(std::string_view devices, const std::vector<std::string>& hosts) const {
    Targets targets;
    for (const auto& host : hosts) targets.direct.push_back(DirectAddress::parse({"ib", host, default_port}).value());
    return plan_routes(ports, targets, test::must(Selector::parse(devices)), {});
  }

  [[nodiscard]] bool is_concerned_by(const std::string& interface) const {
    return concerns_a_port(root_.path(), interface, ports);
  }

  void put(const std::string& attribute, const std::string& value) {
    const auto file = root_.path() / "class" / attribute;
    create_directories(file.parent_path());
    test::write_file(file, value + "\n");
  }

  std::vector<Port> ports;

 private:
  void add_gid(int index, const std::string& gid, const std::string& interface) {
    put(fmt::format("infiniband/mlx5_10/ports/1/gids/{}", index), gid);
    put(fmt::format("infiniband/mlx5_10/ports/1/gid_attrs/ndevs/{}", index), interface);
    put(fmt::format("infiniband/mlx5_10/ports/1/gid_attrs/types/{}", index), "RoCE v2");
    if (interface.starts_with("eth")) put("net/" + interface + "/carrier", "1");
  }
  void add_hca(const std::string& name, int numa_node, const std::string& type) {
    put(fmt::format("infiniband_verbs/uverbs{}/ibdev", hcas_), name);
    put("infiniband/" + name + "/node_type", type);
    put("infiniband/" + name + "/node_guid", fmt::format("0002:c903:0000:000{}", ++hcas_));
    put("infiniband/" + name + "/device/numa_node", std::to_string(numa_node));
  }
  void add_port(const std::string& port, const std::string& layer, const std::string& state, const std::string& rate) {
    put("infiniband/" + port + "/link_layer", layer);
    put("infiniband/" + port + "/state", state);
    put("infiniband/" + port + "/rate", rate + " Gb/sec (4X)");
  }
  void add_infiniband_port(const std::string& port, const std::string& interface, const std::string& state,
                           const std::string& rate, const std::string& guid_end) {
    add_port(port, "InfiniBand", state, rate);
    put("infiniband/" + port + "/gids/0", "fe80:0000:0000:0000:0002:c903:0000:00" + guid_end);
    put("infiniband/" + port + "/lid", "0x" + guid_end);
    put("net/" + interface + "/address", "80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:00:" + guid_end);
  }
  void add_ethernet_port(const std::string& port, const std::string& rate) {
    add_port(port, "Ethernet", "4: ACTIVE", rate);
    put("infiniband/" + port + "/gids/0", "0007:4300:0009:0000:0000:0000:0000:0000");
  }

  test::Folder root_;
  int hcas_ = 0;
};

/// "rail>host", with a "?" if it is only for an introduction.
std::string routes_of(const method::RoutePlan& plan) {
  std::vector<std::string> items;
  items.reserve(plan.routes.size());
  for (const auto& route : plan.routes) {
    items.push_back(route.device + ">" + route.remote.host + (route.introduction_only ? "?" : ""));
  }
  return fmt::format("{}", fmt::join(items, " "));
}

std::string reason_for(const method::RoutePlan& plan, const std::string& device) {
  const auto found = std::ranges::find(plan.ruled_out, device, &method::RuledOut::device);
  return found == plan.ruled_out.end() ? "none" : found->reason;
}

}  // namespace

TEST_CASE("every port is found with its interfaces and addresses") {
  const FakeHost host;
  CHECK(describe_ports(host.ports) ==
        "cxgb4_0 (eth9, no address), mlx4_0:1 (ib0, 10.1.0.1/16), mlx4_0:2 (ib1, 10.2.0.1/16, init), "
        "mlx5_1 (ib2, 10.1.0.2/16), mlx5_10 (eth4, eth4.7, 10.4.0.1/24 fd07::1/64)");
  CHECK(host.ports[0].fabric == Fabric::iwarp);
  CHECK(host.ports[1].fabric == Fabric::infiniband);
  CHECK(host.ports[4].fabric == Fabric::roce);
}

TEST_CASE("an interface concerns the ports if it is one's, lies over one's, or may be what a container's awaits") {
  FakeHost host;
  host.put("net/bond0/lower_eth4", "");
  host.put("net/bond0.9/lower_bond0", "");
  host.put("net/br0/lower_eth0", "");
  for (const char* name : {"ib0", "eth4", "bond0", "bond0.9"}) CHECK(host.is_concerned_by(name));
  for (const char* name : {"lo", "eth0", "br0", "net1"}) CHECK_FALSE(host.is_concerned_by(name));
  host.ports[4].interfaces.clear();
  CHECK(host.is_concerned_by("net1"));
  CHECK_FALSE(host.is_concerned_by("lo"));
}

TEST_CASE("each form of `devices` selects what it says") {
  const FakeHost host;
  const std::string all = "cxgb4_0 mlx4_0:1 mlx4_0:2 mlx5_1 mlx5_10";
  const std::vector<std::pair<std::string, std::string>> cases{{"", all},
                                                               {"all", all},
                                                               {"mlx5_1", "mlx5_1"},
                                                               {"=mlx5_1:1", "mlx5_1"},
                                                               {"mlx5_1:2", ""},
                                                               {"mlx4_0", "mlx4_0:1 mlx4_0:2"},
                                                               {" mlx4_0:2 , mlx5_10\t", "mlx4_0:2 mlx5_10"},
                                                               {"mlx5", "mlx5_1 mlx5_10"},
                                                               {"mlx", "mlx4_0:1 mlx4_0:2 mlx5_1 mlx5_10"},
                                                               {"^mlx5_", "cxgb4_0 mlx4_0:1 mlx4_0:2"},
                                                               {"=mlx5", ""},
                                                               {"=mlx4_0:2:0:1,mlx5_1::1:0", "mlx4_0:2 mlx5_1"},
                                                               {"mlx5_10:", "mlx5_10"},
                                                               {"eth", ""},
                                                               {"mlx*:1", "mlx4_0:1 mlx5_1 mlx5_10"},
                                                               {"ib2,eth9", "cxgb4_0 mlx5_1"},
                                                               {"10.1.0.0/16", "mlx4_0:1 mlx5_1"},
                                                               {"10.1.0.2", "mlx5_1"},
                                                               {"fd07::/64", "mlx5_10"},
                                                               {"0002:c903:0000:0001", "mlx4_0:1 mlx4_0:2"},
                                                               {"0x0002C903000000A2", "mlx4_0:2"},
                                                               {"00:02:c9:03:00:00:00:b1", "mlx5_1"},
                                                               {"^mlx5,cxgb4", "mlx4_0:1 mlx4_0:2"},
                                                               {"^=mlx5_1,mlx4_0:1", "cxgb4_0 mlx4_0:2 mlx5_10"},
                                                               {"^eth4.7", all},
                                                               {"^absent", all}};
  for (const auto& [devices, expected] : cases) {
    CAPTURE(devices);
    CHECK(host.selected(devices) == expected);
  }
}

TEST_CASE("a malformed `devices` is refused, showing the item") {
  for (const std::string item :
       {"^mlx5_1", "mlx5_0:1:x", "mlx5_0:1:0:0:0", "NCCL_IB_HCA=mlx5", "mlx5_0:0", "mlx5_0:999", ":1", "10.0.0.0/33",
        "10.0.0.0/", "eth0/24", "\"mlx5_0\"", "mlx5\xe2\x80\x93"}) {
    CHECK_THAT(test::error_of(Selector::parse("mlx5_0," + item)).message, Contains(item));
  }
  CHECK_FALSE(Selector::parse("^"));
  CHECK_FALSE(Selector::parse("^^mlx5_0"));
  CHECK_FALSE(Selector::parse(std::string(5000, 'a')));
}

TEST_CASE("a selector knows which ports it names outright, and which items match nothing") {
  const FakeHost host;
  const Selector selector = test::must(Selector::parse("mlx4_0:1,mlx5,eth9,mlx5_7"));
  std::string named;
  for (const Port& port : host.ports) named += selector.names(port) ? port.name + " " : "";
  CHECK(named == "cxgb4_0 mlx4_0:1 ");
  CHECK(selector.unmatched(host.ports) == std::vector<std::string>{"mlx5_7"});
}

TEST_CASE("the nearest port comes first, then the fastest") {
  const FakeHost host;
  CHECK(routes_of(host.plan("", {"10.1.0.9"}, {10, 21})) == "mlx4_0:1>10.1.0.9 mlx5_1>10.1.0.9");
  CHECK(routes_of(host.plan("", {"10.1.0.9"}, {21, 10})) == "mlx5_1>10.1.0.9 mlx4_0:1>10.1.0.9");
  CHECK(routes_of(host.plan("", {"10.1.0.9"})) == "mlx5_1>10.1.0.9 mlx4_0:1>10.1.0.9");
}

TEST_CASE("a much faster port comes before a nearer one") {
  FakeHost host;
  host.ports[3].gigabits = 400;
  CHECK(routes_of(host.plan("", {"10.1.0.9"}, {10, 21})) == "mlx5_1>10.1.0.9 mlx4_0:1>10.1.0.9");
}

TEST_CASE("a direct address is read back only as it was written") {
  for (const char* host :
       {"gid_fe80--2-c903-0-a2.lid_17.qp_72", "gid_fe80--1.lid_1.qp_2.pkey_123", "gid_fe80--1.qp_17.ip"}) {
    const Address address{"ib", host, default_port};
    CHECK(DirectAddress::parse(address).value().to_address() == address);
  }
  for (const char* host :
       {"gid_", "gid_fe80--1", "gid_fe80--1.qp_1", "gid_fe80--1.qp_16777215", "gid_ff02--1.qp_9",
        "gid_fe80--1.qp_9.lid_1", "gid_fe80--1.lid_70000.qp_9", "gid_fe80--1.qp_9.", "gid_--.qp_9"}) {
    CHECK_FALSE(DirectAddress::parse({"ib", host, default_port}));
  }
}

TEST_CASE("each InfiniBand port may reach each of the peer's, and tries its own counterpart first") {
  const std::string a = "gid_fe80--a.lid_1.qp_9";
  const std::string b = "gid_fe80--b.lid_2.qp_9";
  const std::string c = "gid_fe80--c.lid_3.qp_9";
  const FakeHost host;
  CHECK(routes_of(host.plan_direct("", {a, b, c})) ==
        fmt::format("mlx5_1>{2} mlx4_0:1>{0} mlx5_1>{0} mlx5_1>{1} mlx4_0:1>{1} mlx4_0:1>{2}", a, b, c));
  CHECK(routes_of(host.plan_direct("ib0", {a})) == "mlx4_0:1>" + a);
  CHECK_THAT(reason_for(host.plan_direct("", {"gid_fec0--a.lid_1.qp_9"}), "mlx5_1"),
             Contains("another InfiniBand subnet"));
}

TEST_CASE("RoCE ports are joined directly only if one lacks an IP address, and `devices` takes the whole port") {
  FakeHost host;
  CHECK(routes_of(host.plan_direct("", {"gid_fe80--a.qp_9"})) == "mlx5_10>gid_fe80--a.qp_9");
  CHECK(routes_of(host.plan_direct("eth4.7", {"gid_fe80--a.qp_9"})).empty());
  CHECK(routes_of(host.plan_direct("", {"gid_fe80--a.qp_9.ip"})).empty());
  host.ports[4].addresses.clear();
  CHECK(routes_of(host.plan_direct("", {"gid_fe80--a.qp_9.ip"})) == "mlx5_10>gid_fe80--a.qp_9.ip");
}

TEST_CASE("ports on one network spread over the peer's ports") {
  CHECK(routes_of(FakeHost().plan("", {"10.1.0.8", "10.1.0.9"})) ==
        "mlx5_1>10.1.0.8 mlx4_0:1>10.1.0.9 mlx5_1>10.1.0.9 mlx4_0:1>10.1.0.8");
}

TEST_CASE("each port that is left out has a reason and a remedy") {
  const auto plan = FakeHost().plan("", {"10.2.0.9"});
  CHECK(plan.routes.empty());
  CHECK_THAT(reason_for(plan, "mlx4_0:2"), Contains("subnet manager"));
  CHECK_THAT(reason_for(plan, "cxgb4_0"), Contains("give eth9 one"));
  CHECK_THAT(reason_for(plan, "mlx5_1"), Contains("another network (10.1.0.2/16)"));
  CHECK_THAT(reason_for(FakeHost().plan("mlx5_1", {"127.0.0.1"}), "mlx5_1"), Contains("loopback"));
}

TEST_CASE("a port that `devices` leaves out serves only for an introduction") {
  const FakeHost host;
  CHECK(routes_of(host.plan("mlx5_10", {"10.1.0.9"})) == "mlx5_1>10.1.0.9? mlx4_0:1>10.1.0.9?");
  CHECK(routes_of(host.plan("eth4.7", {"10.4.0.9", "fd07::9"})) == "mlx5_10>fd07::9 mlx5_10>10.4.0.9?");
}

TEST_CASE("a peer behind a router is reached through the port that is routed, or named") {
  const FakeHost host;
  CHECK(routes_of(host.plan("", {"10.9.0.9"})).empty());
  CHECK(routes_of(host.plan("", {"10.9.0.9"}, {}, "10.4.0.1")) == "mlx5_10>10.9.0.9");
  CHECK(routes_of(host.plan("mlx5_1", {"10.9.0.9"})) == "mlx5_1>10.9.0.9");
}

}  // namespace bmi::ib
