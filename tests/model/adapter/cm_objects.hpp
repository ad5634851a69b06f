// The channels, ids and events of rdma_cm.
#pragma once

#include <rdma/rdma_cma.h>

#include "model/adapter/event_queue.hpp"
#include "model/adapter/fabric.hpp"

namespace model {

struct CmEvent : rdma_cm_event {
  std::vector<std::byte> private_data;
};

struct CmChannel : rdma_event_channel {
  EventQueue<std::unique_ptr<CmEvent>> events;
  bool revoked = false;  ///< It was opened under other credentials.
};

/// What one end says of itself in its request or reply.
struct CmTerms {
  std::uint32_t pair_number = 0;
  std::uint32_t first_psn = 0;
  std::uint8_t reads_in = 0;
  std::uint8_t reads_out = 0;
  std::uint8_t retries = 0;
  std::uint8_t rnr_retries = 0;
  ibv_ece ece{};
};

struct CmId : rdma_cm_id {
  //   idle -> bound -> listening
  //   idle, bound -> resolving -> address_resolved -> route_resolved -> request_sent -> reply_received -> established
  //   request_received -> reply_sent -> established            an id that a request has made
  //   established -> disconnecting -> ended                    rdma_disconnect() here
  //   established -> peer_disconnected -> ended                rdma_disconnect() there, and then here
  //   from request_sent or request_received on -> ended        a rejection, or no answer
  enum class State {
    idle,
    bound,
    listening,
    resolving,
    address_resolved,
    route_resolved,
    request_sent,
    reply_received,
    request_received,
    reply_sent,
    established,
    disconnecting,
    peer_disconnected,
    ended,
  };

  State state = State::idle;
  std::uint64_t serial = 0;  ///< Messages name ids by this, as an id may be gone when one arrives.
  std::uint64_t peer_serial = 0;
  std::optional<base::SocketAddress> local;
  std::optional<base::SocketAddress> remote;
  bool owns_port_number = false;
  Port* port = nullptr;
  Port* peer_port = nullptr;

  std::optional<std::uint8_t> type_of_service;
  std::uint8_t traffic_class = 0;  ///< That of the path, which the dialler fixes when it resolves the route.
  std::uint8_t ack_timeout = 19;
  CmTerms ours;
  std::optional<CmTerms> theirs;

  std::size_t backlog = 0;
  CmId* unread_on = nullptr;  ///< The listener, until the program has read the request that made this id.
  unsigned unacknowledged_events = 0;

  [[nodiscard]] CmChannel& events_channel() const { return *static_cast<CmChannel*>(channel); }
};

}  // namespace model
