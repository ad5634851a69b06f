// Takes a link from an rdma_cm id to an established connection, on terms that both ends have agreed in their Hellos.
#pragma once

#include "ib/connect/cm_connection.hpp"
#include "ib/link/flow_control.hpp"
#include "ib/queues/queue_pair.hpp"

namespace bmi::ib {

enum class Role { dialler, listener };

/// The two ends of a link.
struct Endpoints {
  std::shared_ptr<Adapter> adapter;
  std::uint8_t port = 0;
  base::SocketAddress local;
  base::SocketAddress remote;
};

// A dialler's steps, each taken when rdma_cm answers the one before:
//   dial()            resolve the address
//   ADDR_RESOLVED     resolve the route
//   ROUTE_RESOLVED    make the queues, and send the request with our offer
//   CONNECT_RESPONSE  check the listener's answer, and confirm. On iWARP the driver confirms, and this is ESTABLISHED.
// A listener starts from a request:
//   accept()          make the queues, and answer
//   ESTABLISHED       nothing is left to do
class LinkSetup {
 public:
  enum class Progress { pending, established };

  LinkSetup(Role role, const Endpoints& endpoints, CmConnection& connection, QueuePair& pair, FlowControl& flow)
      : role_(role), endpoints_(endpoints), connection_(connection), pair_(pair), flow_(flow) {}

  [[nodiscard]] Role role() const { return role_; }

  Result<void> dial(const method::Passwords& passwords);
  /// `offer` has had its password checked.
  Result<void> accept(const Hello& offer, const method::Passwords& passwords);
  /// Takes the next step. An event that is none of those above is the connection's failure.
  Result<Progress> on_event(const CmEvent& event);

  [[nodiscard]] static bool establishes(const CmEvent& event) {
    return event.type == RDMA_CM_EVENT_CONNECT_RESPONSE || event.type == RDMA_CM_EVENT_ESTABLISHED;
  }

 private:
  Result<void> resolve_route();
  Result<void> request();
  Result<void> confirm(const CmEvent& answer);
  Result<void> make_queues();
  [[nodiscard]] Hello own_offer() const;
  void adopt(const Hello& peer);

  Role role_;
  const Endpoints& endpoints_;
  CmConnection& connection_;
  QueuePair& pair_;
  FlowControl& flow_;
  method::Passwords passwords_;
};

}  // namespace bmi::ib
