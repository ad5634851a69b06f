// Reaching a peer of whose addresses most lead nowhere.
#include <base/descriptor.hpp>
#include <base/ip.hpp>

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

}  // namespace
}  // namespace conformance
