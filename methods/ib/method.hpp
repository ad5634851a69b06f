// The ib method in one context.
#pragma once

#include <list>

#include "ib/connect/listeners.hpp"
#include "ib/link/link.hpp"

namespace bmi::ib {

class Method final : public method::Method {
 public:
  /// The descriptors that it watches.
  struct Sources {
    base::Descriptor poller;
    base::Descriptor interfaces;  ///< Readable when a link or an address changes.
    base::Descriptor bell;
    Owned<rdma_event_channel> connections;
  };

  static Result<std::unique_ptr<Method>> open(const Options& options);
  Method(const Options& options, Selector selector, PortList ports, Sources sources);
  ~Method() override;

  Result<void> listen(const Address& address) override { return listeners_.listen(address); }
  [[nodiscard]] std::vector<Address> addresses() override { return listeners_.addresses(); }
  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) override;
  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override;
  void retire(std::unique_ptr<method::Link> link, Errc why) noexcept override;
  bool poll(method::Scan scan, method::Acceptor& acceptor) override;
  [[nodiscard]] bool arm() override;
  [[nodiscard]] int descriptor() const override { return sources_.poller.get(); }
  void tick(Clock::time_point now) override;

 private:
  bool read_sources(method::Acceptor& acceptor);
  void on_readable(int descriptor, method::Acceptor& acceptor);
  void on_connection_event(const ConnectionEvent& event, method::Acceptor& acceptor);
  Result<void> accept(const ConnectionEvent& request, method::Acceptor& acceptor);
  void on_change();
  void look_at_ports();
  void follow_ports(Clock::time_point now);
  void free_parked(Clock::time_point now);
  void settle_debts();
  void answer_links();
  [[nodiscard]] bool has_buffer_to_offer() const;

  const Options& options_;
  Sources sources_;
  base::ClosedOnFork connections_mark_;
  std::vector<int> numa_distances_;
  Agenda agenda_;
  Ports ports_;
  Listeners listeners_;
  std::list<Remains> remains_;
  Clock::time_point warn_after_;
};

}  // namespace bmi::ib
