// Makes new links: it plans and dials routes, and builds the links that the Reception accepts.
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

  /// A link that has all but its terms.
  struct Draft {
    const Port& port;
    std::shared_ptr<Adapter> adapter;
    std::unique_ptr<Connection> connection;
    method::LinkInfo info;
  };
  /// `dialler` is ours, for a link that we dial.
  [[nodiscard]] std::unique_ptr<IbLink> make_link(Draft draft, Role role, const method::Passwords& passwords,
                                                  method::DiallerId dialler = {});

 private:
  Result<Draft> dial_ip(const Port& port, const Address& remote);
  Result<Draft> dial_direct(const Port& port, const Address& remote);

  const Options& options_;
  Sources sources_;
  LinkLists& lists_;
  const RetiredLinks& retired_;
  Cache::Client cache_{Host::instance().cache()};
  std::vector<int> numa_distances_;
};

}  // namespace bmi::ib
