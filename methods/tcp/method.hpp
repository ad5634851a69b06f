// tcp in one context: its listeners, its choice of interface, and its polling.
#pragma once

#include <base/ip.hpp>
#include <map>

#include "common/lobby.hpp"
#include "tcp/capacity.hpp"
#include "tcp/link.hpp"

namespace bmi::tcp {

class Method final : public method::Method {
 public:
  explicit Method(const Options& options) : hub_{options} {}
  Result<void> open();

  Result<void> listen(const Address& address) override;
  [[nodiscard]] std::vector<Address> addresses() override;
  [[nodiscard]] std::vector<Address> advertised() override;
  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) override;
  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override;
  [[nodiscard]] bool dispatch_to(method::Dispatcher& dispatcher) override;
  void adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) override;
  bool poll(method::Scan scan, method::Acceptor& acceptor) override;
  [[nodiscard]] bool arm() override;
  [[nodiscard]] int descriptor() const override { return hub_.sockets.descriptor(); }
  void tick(Clock::time_point now) override;

 private:
  Result<base::Descriptor> make_socket(int family) const;
  Result<void> listen_on(const base::SocketAddress& address, bool both_families);
  void rewatch_hot();
  void accept(base::Descriptor socket, method::Acceptor& acceptor);
  const std::vector<base::InterfaceAddress>& interfaces();
  [[nodiscard]] const base::InterfaceAddress* find_own(const base::SocketAddress& address);
  [[nodiscard]] std::string device_for(const base::SocketAddress& local, const base::SocketAddress& remote);
  [[nodiscard]] Capacity capacity_of(const std::string& device);

  struct Bound {
    base::SocketAddress address;
    bool both_families;
  };

  Hub hub_;
  std::optional<method::Lobby> lobby_;  ///< If it listens for a group.
  std::vector<Bound> bound_;
  std::optional<std::vector<base::InterfaceAddress>> interfaces_;  ///< As of this tick.
  std::map<std::string, Capacity> capacities_;                     ///< By interface, as of a few seconds ago.
  Clock::time_point capacities_expire_;
  unsigned crowded_polls_ = 0;  ///< While above 0, more than one link has lately had traffic.
  unsigned lone_reads_ = 0;     ///< Of the hot link, since the last sleep or traffic on another.
};

}  // namespace bmi::tcp
