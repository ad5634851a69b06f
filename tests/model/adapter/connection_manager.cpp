#include "model/adapter/connection_manager.hpp"

#include <cstring>

#include "model/adapter/queue_pair.hpp"

namespace model {
namespace {

// Room for private data in each message. A receiver always gets that much, padded with zeros.
constexpr std::size_t request_bytes = 56;
constexpr std::size_t reply_bytes = 196;
constexpr std::size_t rejection_bytes = 148;

// Reasons for a rejection.
constexpr int timed_out = 4;
constexpr int no_such_service = 8;
constexpr int rejected_by_program = 28;

// The kernel waits 4.096 us x 2^20 for an answer, and asks 15 more times.
constexpr std::chrono::nanoseconds answer_time{std::int64_t{4096} << 20U};
constexpr unsigned max_retries = 15;

constexpr std::uint16_t first_free_port_number = 32768;
constexpr std::uint16_t free_port_numbers = 28232;

std::vector<std::byte> padded(const void* data, std::size_t size, std::size_t room) {
  std::vector<std::byte> bytes(room);
  if (data != nullptr) std::memcpy(bytes.data(), data, size);
  return bytes;
}

void publish(sockaddr_storage& field, const base::SocketAddress& address) {
  std::memcpy(&field, address.get(), address.length());
}

/// rdma_cm prefers RoCE v2.
std::uint8_t gid_index_of(const Port& port) {
  return port.is_roce() ? *port.index_of(gid_of(*port.address()), IBV_GID_TYPE_ROCE_V2) : 0;
}

ibv_gid gid_on(const Port& port) { return to_verbs(port.gid_at(gid_index_of(port))->gid); }

ibv_ah_attr path_of(const CmId& id) {
  ibv_ah_attr path{.dlid = id.peer_port->lid, .port_num = id.port->number};
  if (!id.port->is_roce()) return path;
  path.is_global = 1;
  path.grh = {.dgid = gid_on(*id.peer_port),
              .sgid_index = gid_index_of(*id.port),
              .hop_limit = 64,
              .traffic_class = id.traffic_class};
  return path;
}

}  // namespace

// ---- Channels, ids and events ----

void ConnectionManager::destroy(CmChannel& channel) {
  std::vector<std::uint64_t> left;
  for (const CmId& id : ids.all()) {
    if (id.channel == &channel) left.push_back(id.serial);
  }
  if (!left.empty() && !channel.revoked) hardware_.violations.report("an rdma_cm channel is destroyed before its ids");
  for (const std::uint64_t serial : left) {
    if (CmId* const id = find(serial)) destroy(*id);
  }
  channels.erase(channel);
}

CmId& ConnectionManager::create_id(rdma_event_channel& channel, void* user) {
  CmId& id = *ids.add(std::make_unique<CmId>());
  id.channel = &channel;
  id.context = user;
  id.ps = RDMA_PS_TCP;
  id.qp_type = IBV_QPT_RC;
  id.serial = next_serial_++;
  id.ours.first_psn = static_cast<std::uint32_t>(hardware_.scheduler.draw(1U << 24U));
  return id;
}

void ConnectionManager::destroy(CmId& id) {
  if (id.unacknowledged_events > 0) fatal("VIOLATION: rdma_destroy_id would wait for ever for rdma_ack_cm_event");
  std::vector<CmId*> unread;
  for (CmId& other : ids.all()) {
    if (other.unread_on == &id) unread.push_back(&other);
  }
  for (CmId* request : unread) destroy(*request);

  switch (id.state) {
    case State::request_sent: send_rejection(id, timed_out, Bytes(rejection_bytes)); break;
    case State::reply_received:
    case State::request_received:
    case State::reply_sent: send_rejection(id, rejected_by_program, Bytes(rejection_bytes)); break;
    case State::established:
    case State::peer_disconnected: send_disconnect(id); break;
    default: break;
  }
  hardware_.scheduler.cancel(&id);
  id.events_channel().events.erase_if([&](const auto& event) { return event->id == &id; });
  ids.erase(id);
}

void ConnectionManager::migrate(CmId& id, CmChannel& channel) {
  if (id.unacknowledged_events > 0) fatal("VIOLATION: rdma_migrate_id would wait for ever for rdma_ack_cm_event");
  if (id.state == State::listening) fatal("moving an id that listens is not modelled");
  id.events_channel().events.move_if([&](const auto& event) { return event->id == &id; }, channel.events);
  id.channel = &channel;
}

CmId* ConnectionManager::find(std::uint64_t serial) const {
  for (CmId& id : ids.all()) {
    if (id.serial == serial) return &id;
  }
  return nullptr;
}

void ConnectionManager::notify(CmId& id, rdma_cm_event_type type, int status, Bytes private_data) {
  auto event =
      std::make_unique<CmEvent>(CmEvent{{.id = &id, .event = type, .status = status}, std::move(private_data)});
  rdma_conn_param& told = event->param.conn;
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST || type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
    told = {.responder_resources = id.theirs->reads_out,
            .initiator_depth = id.theirs->reads_in,
            .retry_count = id.theirs->retries,
            .rnr_retry_count = id.theirs->rnr_retries,
            .qp_num = id.theirs->pair_number};
  }
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST) event->listen_id = id.unread_on;
  if (!event->private_data.empty()) told.private_data = event->private_data.data();
  told.private_data_len = static_cast<std::uint8_t>(event->private_data.size());
  id.events_channel().events.push(std::move(event));
}

rdma_cm_event* ConnectionManager::take_event(CmChannel& channel, std::unique_lock<std::mutex>& lock) {
  auto taken = channel.events.take(lock);
  if (!taken) return nullptr;
  CmEvent* const event = events_.add(std::move(*taken));
  ids.at(event->id).unread_on = nullptr;
  // A request counts against the listener, so the new id may be destroyed before it is acknowledged.
  ++ids.at(event->listen_id != nullptr ? event->listen_id : event->id).unacknowledged_events;
  return event;
}

void ConnectionManager::acknowledge(rdma_cm_event* event) {
  const CmEvent& known = events_.at(event);
  --ids.at(known.listen_id != nullptr ? known.listen_id : known.id).unacknowledged_events;
  events_.erase(known);
}

// ---- Addresses ----

bool ConnectionManager::is_taken(const base::SocketAddress& address) const {
  return ids.any([&](const CmId& id) {
    return id.owns_port_number && id.local->port() == address.port() &&
           (id.local->is_wildcard() || address.is_wildcard() || id.local->same_host(address));
  });
}

void ConnectionManager::attach(CmId& id, Port& port) {
  id.port = &port;
  id.verbs = context_of_(*port.owner);
  id.port_num = port.number;
  id.route.addr.addr.ibaddr.sgid = gid_on(port);
  id.route.addr.addr.ibaddr.pkey = htobe16(port.pkeys[0]);
}

int ConnectionManager::bind(CmId& id, const sockaddr* address) {
  if (id.state != State::idle) return hardware_.violations.refuse(EINVAL, "an rdma_cm id is bound twice");
  auto local = base::SocketAddress::from(address);
  if (!local) return EAFNOSUPPORT;
  Port* const port = hardware_.fabric.holder_of(*local);
  if (port == nullptr && !local->is_wildcard()) return ENODEV;
  const bool any_number = local->port() == 0;
  while (any_number && (local->port() == 0 || is_taken(*local))) {
    next_port_number_ = static_cast<std::uint16_t>((next_port_number_ + 1) % free_port_numbers);
    local = local->with_port(static_cast<std::uint16_t>(first_free_port_number + next_port_number_));
  }
  if (is_taken(*local)) return EADDRINUSE;
  id.state = State::bound;
  id.local = local;
  id.owns_port_number = true;
  publish(id.route.addr.src_storage, *local);
  if (port != nullptr) attach(id, *port);
  return 0;
}

int ConnectionManager::listen(CmId& id, int backlog) {
  constexpr int max_backlog = 1024;
  if (id.state != State::bound) return hardware_.violations.refuse(EINVAL, "rdma_listen on an id that is not bound");
  id.state = State::listening;
  id.backlog = static_cast<std::size_t>(backlog > 0 ? std::min(backlog, max_backlog) : max_backlog);
  return 0;
}

int ConnectionManager::resolve_address(CmId& id, const sockaddr* source, const sockaddr* target, int limit_ms) {
  const auto remote = base::SocketAddress::from(target);
  if (!remote) return EAFNOSUPPORT;
  if (id.state == State::idle) {
    const auto routed = base::source_for(*remote);
    if (source == nullptr && !routed) return ENETUNREACH;
    if (const int error = bind(id, source != nullptr ? source : routed->get())) return error;
  }
  if (id.state != State::bound || id.port == nullptr) {
    return hardware_.violations.refuse(EINVAL, "rdma_resolve_addr on an id that is in use, or bound to a wildcard");
  }
  id.state = State::resolving;
  id.remote = remote;
  publish(id.route.addr.dst_storage, *remote);
  id.peer_port = hardware_.fabric.answer_arp(*id.port, *remote);
  const auto delay = id.peer_port != nullptr ? hardware_.scheduler.lag() : std::chrono::milliseconds(limit_ms);
  hardware_.scheduler.after(delay, &id, [this, &id] {
    if (id.peer_port == nullptr) {
      id.state = State::bound;
      return notify(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
    }
    id.state = State::address_resolved;
    id.route.addr.addr.ibaddr.dgid = gid_on(*id.peer_port);
    notify(id, RDMA_CM_EVENT_ADDR_RESOLVED);
  });
  return 0;
}

int ConnectionManager::resolve_route(CmId& id) {
  if (id.state != State::address_resolved) {
    return hardware_.violations.refuse(EINVAL, "rdma_resolve_route before the address is resolved");
  }
  // On InfiniBand the type of service only goes to the subnet manager, which with no policy ignores it.
  if (id.port->is_roce()) {
    id.traffic_class = id.type_of_service.value_or(0);
  } else {
    ++hardware_.counters.path_queries;
  }
  id.state = State::resolving;
  hardware_.scheduler.after(hardware_.scheduler.lag(), &id, [this, &id] {
    const bool found = id.port->is_roce() || id.port->reaches(*id.peer_port);
    id.state = found ? State::route_resolved : State::address_resolved;
    notify(id, found ? RDMA_CM_EVENT_ROUTE_RESOLVED : RDMA_CM_EVENT_ROUTE_ERROR, found ? 0 : -ETIMEDOUT);
  });
  return 0;
}

// ---- Messages ----

void ConnectionManager::send_reliably(CmId& from, std::function<void()> arrive, unsigned attempt) {
  const auto delay = attempt == 0 ? hardware_.scheduler.lag() : answer_time;
  hardware_.scheduler.after(delay, &from, [this, &from, sent_in = from.state, arrive = std::move(arrive), attempt] {
    if (from.state != sent_in) return;
    if (attempt > max_retries) {
      from.state = State::ended;
      notify(from, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    } else if (from.port->reaches(*from.peer_port)) {
      arrive();
    } else {
      send_reliably(from, arrive, attempt + 1);
    }
  });
}

void ConnectionManager::send_once(const CmId& from, std::function<void(CmId&)> arrive) {
  if (!from.port->reaches(*from.peer_port)) return;
  auto deliver = [this, serial = from.peer_serial, arrive = std::move(arrive)] {
    if (CmId* const peer = find(serial)) arrive(*peer);
  };
  hardware_.scheduler.after(hardware_.scheduler.lag(), nullptr, std::move(deliver));
}

void ConnectionManager::send_rejection(CmId& from, int reason, Bytes private_data) {
  from.state = State::ended;
  send_once(from, [this, reason, private_data = std::move(private_data)](CmId& peer) {
    const State before = std::exchange(peer.state, State::ended);
    // The kernel has no events for a new id until it is accepted. The program learns when that fails.
    if (before == State::ended || before == State::request_received) return;
    notify(peer, RDMA_CM_EVENT_REJECTED, reason, private_data);
  });
}

void ConnectionManager::send_disconnect(const CmId& from) {
  send_once(from, [this](CmId& peer) { on_disconnect(peer); });
}

// ---- Connecting ----

int ConnectionManager::adopt_offer(CmId& id, const rdma_conn_param& offer, std::size_t max_private_bytes) {
  Violations& violations = hardware_.violations;
  const Hca& hca = *id.port->owner;
  if (offer.private_data_len > max_private_bytes) {
    return violations.refuse(EINVAL, "{} bytes of private data, where {} fit", offer.private_data_len,
                             max_private_bytes);
  }
  if (offer.responder_resources > hca.provider->max_reads_in || offer.initiator_depth > hca.provider->max_reads_out) {
    return violations.refuse(EINVAL, "rdma_cm is offered more READs at once than the HCA has");
  }
  QueuePair* const pair = hca.queue_pair(offer.qp_num);
  if (pair == nullptr) return violations.refuse(EINVAL, "rdma_cm is given a queue pair that {} lacks", id.port->hca);
  pair->record.by_rdma_cm = true;
  pair->record.type_of_service = id.type_of_service;
  id.ours.pair_number = offer.qp_num;
  id.ours.reads_in = offer.responder_resources;
  id.ours.reads_out = offer.initiator_depth;
  id.ours.retries = std::min<std::uint8_t>(offer.retry_count, 7);
  id.ours.rnr_retries = std::min<std::uint8_t>(offer.rnr_retry_count, 7);
  return 0;
}

int ConnectionManager::connect(CmId& id, const rdma_conn_param& offer) {
  if (id.state != State::route_resolved) return hardware_.violations.refuse(EINVAL, "rdma_connect without a route");
  if (const int error = adopt_offer(id, offer, request_bytes)) return error;
  ++hardware_.counters.connection_requests;
  id.state = State::request_sent;
  send_reliably(id, [this, &id, data = padded(offer.private_data, offer.private_data_len, request_bytes)] {
    on_request(id, data);
  });
  return 0;
}

void ConnectionManager::on_request(CmId& dialler, const Bytes& private_data) {
  // The kernel looks first for the port number on the HCA that was reached, and only then at the address.
  bool has_service = false;
  CmId* listener = nullptr;
  for (CmId& id : ids.all()) {
    if (id.state != State::listening || id.local->port() != dialler.remote->port()) continue;
    has_service |= id.port == nullptr || id.port->owner == dialler.peer_port->owner;
    const bool has_address = id.local->is_wildcard() || id.local->same_host(*dialler.remote);
    if (has_address && dialler.peer_port->address()->same_host(*dialler.remote)) listener = &id;
  }
  const auto waits = [&](const auto& id) { return id.unread_on == listener; };
  if (listener == nullptr || std::cmp_greater_equal(std::ranges::count_if(ids.all(), waits), listener->backlog)) {
    dialler.state = State::ended;
    notify(dialler, RDMA_CM_EVENT_REJECTED, has_service ? rejected_by_program : no_such_service,
           Bytes(rejection_bytes));
    return;
  }

  CmId& id = create_id(*listener->channel, listener->context);
  attach(id, *dialler.peer_port);
  id.state = State::request_received;
  id.unread_on = listener;
  id.local = dialler.remote;
  id.remote = dialler.local;
  publish(id.route.addr.src_storage, *id.local);
  publish(id.route.addr.dst_storage, *id.remote);
  id.route.addr.addr.ibaddr.dgid = gid_on(*dialler.port);
  id.peer_port = dialler.port;
  id.type_of_service = listener->type_of_service;
  id.traffic_class = dialler.traffic_class;
  id.theirs = dialler.ours;
  id.peer_serial = dialler.serial;
  dialler.peer_serial = id.serial;
  notify(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0, private_data);
}

// A rejection can overtake any of the calls below, so a wrong state is not a violation in them.

int ConnectionManager::accept(CmId& id, const rdma_conn_param& offer) {
  if (id.state != State::request_received) return EINVAL;
  if (const int error = adopt_offer(id, offer, reply_bytes)) return error;
  id.state = State::reply_sent;
  send_reliably(
      id, [this, &id, data = padded(offer.private_data, offer.private_data_len, reply_bytes)] { on_reply(id, data); });
  return 0;
}

void ConnectionManager::on_reply(CmId& acceptor, const Bytes& private_data) {
  CmId* const dialler = find(acceptor.peer_serial);
  if (dialler == nullptr || dialler->state != State::request_sent) {
    send_reliably(acceptor, [] {}, max_retries + 1);
    return;
  }
  dialler->state = State::reply_received;
  dialler->theirs = acceptor.ours;
  notify(*dialler, RDMA_CM_EVENT_CONNECT_RESPONSE, 0, private_data);
}

int ConnectionManager::reject(CmId& id, const void* private_data, std::size_t size) {
  if (size > rejection_bytes) {
    return hardware_.violations.refuse(EINVAL, "{} bytes of private data, where {} fit", size, rejection_bytes);
  }
  if (id.state != State::request_received && id.state != State::reply_received) return EINVAL;
  send_rejection(id, rejected_by_program, padded(private_data, size, rejection_bytes));
  return 0;
}

int ConnectionManager::establish(CmId& id) {
  if (id.state != State::reply_received) return EINVAL;
  id.state = State::established;
  send_once(id, [this](CmId& peer) {
    if (peer.state != State::reply_sent) return;
    peer.state = State::established;
    notify(peer, RDMA_CM_EVENT_ESTABLISHED);
  });
  return 0;
}

int ConnectionManager::disconnect(CmId& id) {
  if (id.state == State::established) {
    id.state = State::disconnecting;
    hardware_.scheduler.after(answer_time * (max_retries + 1), &id, [this, &id] { on_disconnect(id); });
  } else if (id.state == State::peer_disconnected) {
    id.state = State::ended;
  } else {
    return id.theirs ? 0 : EINVAL;
  }
  send_disconnect(id);
  return 0;
}

void ConnectionManager::on_disconnect(CmId& id) {
  if (id.state != State::established && id.state != State::reply_sent && id.state != State::disconnecting) return;
  id.state = id.state == State::disconnecting ? State::ended : State::peer_disconnected;
  notify(id, RDMA_CM_EVENT_DISCONNECTED);
}

int ConnectionManager::describe_transition(const CmId& id, ibv_qp_attr& attributes, int& mask) {
  const ibv_qp_state to = attributes.qp_state;
  if (id.port == nullptr || id.state == State::ended || id.state == State::peer_disconnected) return EINVAL;
  if (to != IBV_QPS_INIT && (!id.theirs || (to != IBV_QPS_RTR && to != IBV_QPS_RTS))) {
    return hardware_.violations.refuse(EINVAL, "rdma_init_qp_attr for a state that needs the peer's answer");
  }
  attributes = {.qp_state = to, .port_num = id.port->number};
  if (to == IBV_QPS_INIT) {
    mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    if (id.theirs) attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (id.theirs && id.theirs->reads_out > 0) attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ;
  } else if (to == IBV_QPS_RTR) {
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
           IBV_QP_MIN_RNR_TIMER;
    attributes.ah_attr = path_of(id);
    attributes.path_mtu = std::min(id.port->mtu, id.peer_port->mtu);
    attributes.dest_qp_num = id.theirs->pair_number;
    attributes.rq_psn = id.theirs->first_psn;
    attributes.max_dest_rd_atomic = id.theirs->reads_out;
  } else {
    mask =
        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    attributes.sq_psn = id.ours.first_psn;
    attributes.timeout = id.ack_timeout;
    attributes.retry_cnt = id.owns_port_number ? id.ours.retries : id.theirs->retries;  // The dialler's, at both ends.
    attributes.rnr_retry = id.theirs->rnr_retries;
    attributes.max_rd_atomic = id.theirs->reads_in;
  }
  return 0;
}

}  // namespace model
