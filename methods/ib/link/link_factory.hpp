// Makes new links: it plans and dials routes, and accepts or turns away the requests of peers.
#pragma once

#include "ib/connect/ports.hpp"
#include "ib/link/retired_links.hpp"

namespace bmi::ib {

class LinkFactory {
 public:
  /// The new links' events will come through `channel`.
  LinkFactory(const Options& options, Ports& ports, rdma_event_channel* channel, LinkLists& lists,
              const RetiredLinks& retired, const LinkSettings& settings);

  // As in method::Method.
  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) const;
  Result<std::unique_ptr<method::Link>> dial(const method::Route& route, method::LinkEvents& events);

  /// Gives `acceptor` a link for an RDMA_CM_EVENT_CONNECT_REQUEST, or rejects it and logs why.
  void on_request(const CmEvent& request, method::Acceptor& acceptor);

 private:
  Result<void> accept(const CmEvent& request, method::Acceptor& acceptor);
  [[nodiscard]] std::unique_ptr<IbLink> make_link(Role role, const Port& port, const base::InterfaceAddress& own,
                                                  Endpoints endpoints, Owned<rdma_cm_id> id);
  void log_rejection(const Error& why);

  const Options& options_;
  Ports& ports_;
  rdma_event_channel* channel_;
  LinkLists& lists_;
  const RetiredLinks& retired_;
  LinkSettings settings_;
  std::vector<int> numa_distances_;
  Clock::time_point next_warning_at_;
};

}  // namespace bmi::ib
