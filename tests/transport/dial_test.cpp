// Reaching a peer of whose addresses most lead nowhere.
#include <linux/filter.h>

#include <base/descriptor.hpp>
#include <base/ip.hpp>
#include <filesystem>

#include "conformance/harness.hpp"

namespace conformance {
namespace {

/// A port that neither accepts nor refuses: its queue is full, so the kernel drops each SYN.
class SilentPort {
 public:
  SilentPort() {
    const auto any = base::SocketAddress::parse("127.0.0.1", 0).value();
    sockaddr bound{};
    socklen_t length = sizeof bound;
    REQUIRE(bind(listener_.get(), any.get(), any.length()) == 0);
    REQUIRE(listen(listener_.get(), 0) == 0);
    REQUIRE(getsockname(listener_.get(), &bound, &length) == 0);
    REQUIRE(connect(filler_.get(), &bound, length) == 0);
    address = "tcp://127.0.0.1:" + std::to_string(base::SocketAddress::from(&bound).value().port());
  }

  std::string address;

 private:
  base::Descriptor listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  base::Descriptor filler_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

/// Makes this process's sockets at or to a port of `addresses` drop all that comes to them. Returns how many there are.
std::size_t silence(std::span<const bmi::Address> addresses) {
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog filter{1, &drop};
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    const auto is_listed = [&](auto* name_of) {
      sockaddr name{};
      socklen_t length = sizeof name;
      return name_of(descriptor, &name, &length) == 0 && name.sa_family == AF_INET &&
             std::ranges::count(addresses, base::SocketAddress::from(&name).value().port(), &bmi::Address::port) > 0;
    };
    if (!is_listed(&getsockname) && !is_listed(&getpeername)) continue;
    REQUIRE(setsockopt(descriptor, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0);
    ++count;
  }
  return count;
}

TEST_CASE("a peer is reached behind more silent addresses than its timeout has seconds") {
  const std::array<SilentPort, 7> silent;
  Cluster cluster;
  Node& listener = cluster.add({.listen = "tcp://127.0.0.1:0", .methods = {"tcp"}});
  Node& dialler = cluster.add({.methods = {"tcp"}, .timeout = 6s});
  std::string addresses;
  for (const SilentPort& port : silent) addresses += port.address + ",";
  const End from{dialler, must(dialler->lookup(addresses + listener.address()))};
  cluster.finish(from, from.tell(7));
  CHECK(cluster.next_arrival(listener).tag == Tag{7});
}

TEST_CASE("a peer is reached again when all of its addresses but the last fall silent") {
  std::string ports = "tcp://127.0.0.1:0";
  for (int host = 2; host <= 8; ++host) ports += ",tcp://127.0.0." + std::to_string(host) + ":0";
  Cluster cluster;
  Node& listener = cluster.add({.listen = ports, .methods = {"tcp"}});
  const Ends ends = cluster.connect(cluster.add({.methods = {"tcp"}, .timeout = 6s}), listener);
  const auto addresses = listener->addresses();
  REQUIRE(silence(std::span(addresses).first(7)) == 9);  // With both ends of the link.
  cluster.exchange(ends, 100);
}

}  // namespace
}  // namespace conformance
