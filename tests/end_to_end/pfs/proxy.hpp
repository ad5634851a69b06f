#pragma once

#include <base/descriptor.hpp>
#include <base/ip.hpp>
#include <thread>

namespace test {

/// Relays tcp connections to a server, and flips one bit wherever `marker` passes, in either direction.
class FlippingProxy {
 public:
  FlippingProxy(const std::string& server, std::string marker);
  [[nodiscard]] std::string address() const;

 private:
  void relay(const std::stop_token& stop) const;

  base::SocketAddress server_;
  base::SocketAddress own_;
  std::string marker_;
  base::Descriptor listener_;
  std::jthread thread_;
};

}  // namespace test
