// tcp in one context: its listeners, its sockets, and its polling.
#pragma once

#include <base/ip.hpp>

#include "common/lobby.hpp"
#include "tcp/link.hpp"
#include "tcp/rails.hpp"

namespace bmi::tcp {

class Method final : public method::Method {
 public:
  Method(const Options& options, Rails rails) : hub_{options}, rails_(std::move(rails)) {}
  Result<void> open();

  Result<void> listen(const Address& address) override;
  [[nodiscard]] std::vector<Address> addresses() override;
  [[nodiscard]] std::vector<Address> advertised() override;
  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) override { return rails_.plan(remote); }
  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override;
  void retire(std::unique_ptr<method::Link> link, Errc why) noexcept override;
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
  /// Whether we take messages on `socket`, and not only tell the dialler our addresses.
  [[nodiscard]] bool serves(int socket);
  void add_link(base::Descriptor socket, bool is_served, method::Acceptor& acceptor);

  /// Stands between the lobby and a group, to add what only the Method that listens can know.
  class Relay final : public method::Dispatcher {
   public:
    Relay(Method& listener, method::Dispatcher& group) : listener_(listener), group_(group) {}
    void dispatch(method::DiallerId dialler, std::unique_ptr<method::Incoming> connection) override;
    [[nodiscard]] method::DiallerId dialler_of(ConstBytes frame) const override { return group_.dialler_of(frame); }

   private:
    Method& listener_;
    method::Dispatcher& group_;
  };

  struct Bound {
    base::SocketAddress address;
    bool both_families;
  };

  Hub hub_;
  Rails rails_;
  std::optional<Relay> relay_;
  std::optional<method::Lobby> lobby_;  ///< If it listens for a group.
  std::vector<Bound> bound_;
  unsigned crowded_polls_ = 0;  ///< While above 0, more than one link has lately had traffic.
  unsigned lone_reads_ = 0;     ///< Of the hot link, since the last sleep or traffic on another.
};

}  // namespace bmi::tcp
