// The ib method in one context. It owns the parts, and takes each event to the one that it concerns.
#pragma once

#include "ib/connect/event_sources.hpp"
#include "ib/connect/listeners.hpp"
#include "ib/link/link_set.hpp"
#include "ib/link/reception.hpp"

namespace bmi::ib {

class IbMethod final : public method::Method {
 public:
  static Result<std::unique_ptr<IbMethod>> open(const Options& options);
  IbMethod(const Options& options, Selector selector, PortList ports, EventSources sources);

  Result<void> listen(const Address& address) override { return listeners_.listen(address); }
  [[nodiscard]] std::vector<Address> addresses() override { return listeners_.addresses(); }
  [[nodiscard]] std::vector<Address> advertised() override { return listeners_.advertised(); }
  [[nodiscard]] bool is_own_host(std::string_view host) const override { return DirectAddress::is_meant_by(host); }
  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) override { return factory_.plan(remote); }
  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override {
    return factory_.dial(route, events);
  }
  void retire(std::unique_ptr<method::Link> link, Errc why) noexcept override;
  [[nodiscard]] bool dispatch_to(method::Dispatcher& dispatcher) override;
  void adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) override;
  bool poll(method::Scan scan, method::Acceptor& acceptor) override;
  [[nodiscard]] bool arm() override;
  [[nodiscard]] int descriptor() const override { return sources_.epoll.get(); }
  void tick(Clock::time_point now) override;

 private:
  [[gnu::noinline]] bool read_descriptors(method::Acceptor& acceptor);
  void read_cm_events(method::Acceptor& acceptor);
  void on_cm_event(const CmEvent& event);
  void on_wakeup(method::Acceptor& acceptor);
  void read_datagrams(const std::shared_ptr<DirectPort>& direct, method::Acceptor& acceptor);
  void read_port_event(int descriptor, method::Acceptor& acceptor);
  [[gnu::noinline]] void report_failures();

  void on_ports_changed();
  void follow_ports(Clock::time_point now);

  Result<void> open_channel();
  void on_channel_failed();
  void replace_channel(Clock::time_point now);

  EventSources sources_;
  CmChannel channel_;
  Clock::time_point replace_channel_at_;
  LinkSet links_;
  Ports ports_;
  DirectPorts direct_;
  Listeners listeners_;
  RetiredLinks retired_;
  LinkFactory factory_;
  Reception reception_;
};

}  // namespace bmi::ib
