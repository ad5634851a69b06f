// Makes new links: it plans and dials routes, and accepts or turns away the requests of peers.
#pragma once

#include "ib/connect/cm_channel.hpp"
#include "ib/connect/direct_ports.hpp"
#include "ib/link/retired_links.hpp"

namespace bmi::ib {

class LinkFactory {
 public:
  /// Where connections come from.
  struct Sources {
    Ports& ports;
    CmChannel& channel;
    DirectPorts& direct;
    const Wakeup& wakeup;
  };

  LinkFactory(const Options& options, const Sources& sources, LinkLists& lists, const RetiredLinks& retired);

  // As in method::Method.
  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) const;
  Result<std::unique_ptr<method::Link>> dial(const method::Route& route, method::LinkEvents& events);

  // Each gives `acceptor` a link for the request, or refuses it and logs why.
  void on_request(const CmEvent& request, method::Acceptor& acceptor);
  void on_request(const std::shared_ptr<DirectPort>& direct, const DirectPort::Request& request,
                  method::Acceptor& acceptor);

 private:
  /// A link that has all but its terms.
  struct Draft {
    const Port& port;
    std::shared_ptr<Adapter> adapter;
    std::unique_ptr<Connection> connection;
    method::LinkInfo info;
  };

  Result<Draft> dial_ip(const Port& port, const Address& remote);
  Result<Draft> dial_direct(const Port& port, const Address& remote);
  Result<void> accept_ip(const CmEvent& request, method::Acceptor& acceptor);
  Result<void> accept_direct(const std::shared_ptr<DirectPort>& direct, const DirectPort::Request& request,
                             method::Acceptor& acceptor);
  Result<void> admit(Draft draft, ConstBytes hello, method::Acceptor& acceptor);
  [[nodiscard]] std::unique_ptr<IbLink> make_link(Draft draft, Role role, const method::Passwords& passwords);
  void log_rejection(const Error& why);

  const Options& options_;
  Sources sources_;
  LinkLists& lists_;
  const RetiredLinks& retired_;
  std::vector<int> numa_distances_;
  Clock::time_point next_warning_at_;
};

}  // namespace bmi::ib
