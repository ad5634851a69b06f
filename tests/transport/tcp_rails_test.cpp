// tcp's type of service, and what it makes of an interface's speed.
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>

#include <base/descriptor.hpp>
#include <base/ip.hpp>
#include <set>

#include "conformance/harness.hpp"
#include "support/process.hpp"
#include "tcp/black_holes.hpp"
#include "tcp/capacity.hpp"

namespace conformance {
namespace {

/// Laid out like /sys/class/net.
struct Interfaces {
  void set(const std::string& attribute, const std::string& value) const {
    std::filesystem::create_directories((folder.path() / attribute).parent_path());
    test::write_file(folder / attribute, value + "\n");
  }
  [[nodiscard]] bmi::tcp::Capacity read(std::string_view name) const {
    return bmi::tcp::read_capacity(name, folder.path());
  }

  test::Folder folder;
};

TEST_CASE_METHOD(Interfaces, "an interface takes a stream for each 25 Gbit/s") {
  const auto [speed, gigabits, streams] = GENERATE(table<std::string, double, unsigned>({{"100", 0.1, 1},
                                                                                         {"25000", 25, 1},
                                                                                         {"40000", 40, 2},
                                                                                         {"100000", 100, 4},
                                                                                         {"400000", 400, 8},
                                                                                         {"-1", 0, 1},
                                                                                         {"4294967295", 0, 1},
                                                                                         {"", 0, 1}}));
  set("eth0/speed", speed);
  CHECK(read("eth0").gigabits == Approx(gigabits));
  CHECK(read("eth0").streams == streams);
  CHECK(read("eth0:1").streams == streams);
  CHECK(read("absent").streams == 1);
}

TEST_CASE_METHOD(Interfaces, "a bond, or a VLAN on it, takes streams for each member that carries traffic") {
  const auto [mode, speed, streams] = GENERATE(table<std::string, std::string, unsigned>(
      {{"802.3ad 4", "20000", 2}, {"balance-xor 2", "80000", 4}, {"active-backup 1", "10000", 1}}));
  set("bond0/bonding/mode", mode);
  set("bond0/bonding/slaves", "eth0 eth1");
  set("bond0/speed", speed);
  set("bond0.7/speed", speed);
  std::filesystem::create_directory_symlink("../bond0", folder / "bond0.7/lower_bond0");
  CHECK(read("bond0").streams == streams);
  CHECK(read("bond0.7").streams == streams);
}

std::size_t count_links(Node& node) {
  std::size_t links = 0;
  for (const auto& rail : node->counters().rails) links += rail.links;
  return links;
}

TEST_CASE("bulk data gets links_per_rail links over tcp, and one over shm") {
  const auto [method, option, links] =
      GENERATE(table<std::string, unsigned, std::size_t>({{"tcp", 0, 1}, {"tcp", 4, 4}, {"shm", 4, 1}}));
  Cluster cluster;
  Node& listener = cluster.add({.listen = method + "://127.0.0.1:0", .methods = {method}});
  Node& dialler = cluster.add({.methods = {method}, .links_per_rail = option});
  const Ends ends = cluster.connect(dialler, listener);
  cluster.exchange(ends, 2 * mib);
  cluster.run_until([&, wanted = links] { return count_links(dialler) >= wanted; });
  cluster.exchange(ends, 16 * mib);
  CHECK(count_links(dialler) == links);
}

/// Sees each packet on loopback.
class Capture {
 public:
  Capture() {
    const sockaddr_ll loopback{.sll_family = AF_PACKET,
                               .sll_protocol = htons(ETH_P_ALL),
                               .sll_ifindex = static_cast<int>(if_nametoindex("lo"))};
    REQUIRE(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0);
  }

  /// The DSCP of the TCP packets so far from `port`, and of those to it.
  [[nodiscard]] std::pair<std::set<int>, std::set<int>> classes_at(int port) const {
    std::set<int> from;
    std::set<int> to;
    for (std::array<std::uint8_t, 64> packet{}; recv(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT) > 0;) {
      const auto word_at = [&](std::size_t at) { return packet.at(at) * 256 + packet.at(at + 1); };
      const bool is_ipv6 = packet[0] / 16 == 6;
      if (packet[is_ipv6 ? 6 : 9] != IPPROTO_TCP) continue;
      const int dscp = (is_ipv6 ? word_at(0) / 16 % 256 : packet[1]) / 4;
      const std::size_t ports_at = is_ipv6 ? 40 : 20;
      if (word_at(ports_at) == port) from.insert(dscp);
      if (word_at(ports_at + 2) == port) to.insert(dscp);
    }
    return {from, to};
  }

 private:
  base::Descriptor socket_{socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

TEST_CASE("every packet of a tcp link carries its sender's traffic_class", "[.isolated]") {
  const auto [listen_on, dial] = GENERATE(table<std::string, std::string>(
      {{"127.0.0.1", "127.0.0.1"}, {"[::1]", "[::1]"}, {"*", "127.0.0.1"}, {"*", "[::1]"}}));
  CAPTURE(listen_on, dial);
  const auto is_ipv6 = [](const base::InterfaceAddress& own) { return own.address.family() == AF_INET6; };
  if (dial == "[::1]" && std::ranges::none_of(base::interface_addresses(), is_ipv6)) {
    WARN("skipped: IPv6 is off");
    return;
  }
  const Capture capture;
  Cluster cluster;
  Node& listener = cluster.add({.listen = "tcp://" + listen_on + ":0", .methods = {"tcp"}, .traffic_class = 106});
  Node& dialler = cluster.add({.methods = {"tcp"}, .traffic_class = 0x20});
  const int port = listener->addresses().at(0).port.value();
  const End from{dialler, must(dialler->lookup("tcp://" + dial + ":" + std::to_string(port)))};
  cluster.finish(from, from.tell(7));
  CHECK(cluster.next_arrival(listener).tag == Tag{7});
  const auto [of_listener, of_dialler] = capture.classes_at(port);
  CHECK(of_listener == std::set{26});
  CHECK(of_dialler == std::set{8});
}

TEST_CASE("tcp takes small segments only after two failed tests in a row, if the timeout has room for them") {
  using bmi::tcp::SizeTest;
  const int seconds = GENERATE(4, 30);
  const bmi::Options options{.timeout = std::chrono::seconds(seconds)};
  const bmi::method::LinkInfo link{.device = "eth0", .remote = {"tcp", "192.0.2.1", 1}};
  bmi::tcp::BlackHoles holes(options);
  for (int round = 0; round < 2; ++round) {
    holes.on_broken(link);
    holes.on_failed(link, SizeTest::full);
    CHECK(holes.test_for(link) == (seconds == 30 ? SizeTest::full : SizeTest::small));
    if (round == 0) holes.on_passed(link, SizeTest::full);
  }
  holes.on_failed(link, SizeTest::full);
  CHECK(holes.test_for(link) == SizeTest::small);
}

}  // namespace
}  // namespace conformance
