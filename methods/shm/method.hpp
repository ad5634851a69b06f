// shm in one context. An address's port names an abstract Unix socket, so nothing is left on disk,
// and only processes of one network namespace can meet.
#pragma once

#include "common/lobby.hpp"
#include "shm/link.hpp"

namespace bmi::shm {

class Method final : public method::Method {
 public:
  explicit Method(const Options& options) : hub_{options} {}
  Result<void> open() { return hub_.sockets.open(); }

  Result<void> listen(const Address& address) override;
  [[nodiscard]] std::vector<Address> addresses() override;
  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) override;
  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override;
  [[nodiscard]] bool dispatch_to(method::Dispatcher& dispatcher) override;
  void adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) override;
  bool poll(method::Scan scan, method::Acceptor& acceptor) override;
  [[nodiscard]] bool arm() override;
  [[nodiscard]] int descriptor() const override { return hub_.sockets.descriptor(); }
  void tick(Clock::time_point now) override;

 private:
  Result<void> listen_on(std::uint16_t port);
  void accept(base::Descriptor socket, std::uint16_t port, method::Acceptor& acceptor);
  [[gnu::noinline]] bool poll_all(method::Acceptor& acceptor);
  /// Puts the idle links to sleep, and polls the others.
  [[gnu::noinline]] bool poll_and_rest();

  /// A link that has no traffic for this many polls, or up to twice as many, asks to be woken instead.
  static constexpr unsigned polls_per_sleep = 1U << 15U;

  Hub hub_;
  unsigned polls_before_sleep_ = polls_per_sleep;
  std::optional<std::uint16_t> port_;
  std::optional<method::Lobby> lobby_;  ///< If it listens for a group.
};

}  // namespace bmi::shm
