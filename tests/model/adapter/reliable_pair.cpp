#include "model/adapter/reliable_pair.hpp"

namespace model {
namespace {

constexpr unsigned endless_rnr_retries = 7;
constexpr std::uint32_t psn_mask = 0xffffff;

/// The specification's table: 1 is 10 us, 2 is 20 us, 3 is 30 us, and each two steps double it. 0 stands for 32.
std::chrono::microseconds rnr_pause(unsigned code) {
  if (code == 1) return std::chrono::microseconds(10);
  const unsigned step = code == 0 ? 32 : code;
  return std::chrono::microseconds((step % 2 == 0 ? 10U : 15U) << (step / 2));
}

}  // namespace

// ---- Driving the stages ----

void ReliablePair::ring_doorbell() {
  if (!transmitting_.scheduled && may_transmit()) schedule(transmitting_, hardware().scheduler.lag());
  if (!retiring_.scheduled && transmitted_ > 0) schedule(retiring_, hardware().scheduler.lag());
}

void ReliablePair::on_stopped() {
  transmitting_ = retiring_ = {};
  transmitted_ = 0;
  has_heard_peer_ = false;
}

bool ReliablePair::may_transmit() const {
  if (transmitted_ == requests.size()) return false;
  if (transmitted_ > 0 && requests[transmitted_ - 1].status != IBV_WC_SUCCESS) return false;
  const Request& next = requests[transmitted_];
  if (!next.is_read() && !next.has(IBV_SEND_FENCE)) return true;
  const auto end = requests.begin() + static_cast<std::ptrdiff_t>(transmitted_);
  const auto reads = std::ranges::count_if(requests.begin(), end, &Request::is_read);
  return next.has(IBV_SEND_FENCE) ? reads == 0 : reads < attributes().max_rd_atomic;
}

void ReliablePair::schedule(Stage& stage, Scheduler::Duration delay) {
  stage.scheduled = true;
  hardware().scheduler.after(delay, static_cast<QueuePair*>(this), [this, &stage] { step(stage); });
}

void ReliablePair::step(Stage& stage) {
  const bool transmits = &stage == &transmitting_;
  Request& request = requests[transmits ? transmitted_ : 0];
  if (stage.timeouts > attributes().retry_cnt) request.status = IBV_WC_RETRY_EXC_ERR;
  Outcome outcome = Outcome::done;
  if (request.status == IBV_WC_SUCCESS) outcome = transmits ? transmit(request) : retire(request);
  // A queue pair that is connected to itself has stopped, if the request failed at the far end.
  if (attributes().qp_state == IBV_QPS_ERR) return;
  switch (outcome) {
    case Outcome::done: return pass_on(stage);
    case Outcome::partly_done: return schedule(stage, hardware().scheduler.lag());
    case Outcome::no_answer: return await_timeout(stage);
    case Outcome::not_ready: return await_receiver(request);
  }
}

void ReliablePair::await_timeout(Stage& stage) {
  ++hardware().counters.timeouts;
  ++stage.timeouts;
  const bool waits_for_ever = attributes().timeout == 0;
  if (!waits_for_ever) schedule(stage, std::chrono::nanoseconds(std::uint64_t{4096} << attributes().timeout));
}

void ReliablePair::await_receiver(Request& request) {
  const unsigned retries = attributes().rnr_retry;
  ++transmitting_.not_ready_answers;
  if (transmitting_.not_ready_answers == 1) {
    // The specification allows this, but it stalls a link, and the method's credits are there to prevent it.
    hardware().violations.report("receiver not ready: a send of {} bytes found no receive posted", request.size);
  }
  if (retries != endless_rnr_retries && transmitting_.not_ready_answers > retries) {
    request.status = IBV_WC_RNR_RETRY_EXC_ERR;
    pass_on(transmitting_);
  } else {
    schedule(transmitting_, rnr_pause(find_peer()->attributes().min_rnr_timer));
  }
}

void ReliablePair::pass_on(Stage& stage) {
  stage = {};
  if (&stage == &transmitting_) {
    ++transmitted_;
  } else {
    --transmitted_;
    complete_request();
  }
  if (attributes().qp_state == IBV_QPS_RTS) ring_doorbell();
}

// ---- The steps ----

ReliablePair::Outcome ReliablePair::transmit(Request& request) {
  if (!check_local(request)) return Outcome::done;
  ReliablePair* const peer = find_peer();
  if (peer == nullptr || peer->expected_psn != send_psn) return Outcome::no_answer;
  const bool is_first = !std::exchange(peer->has_heard_peer_, true);
  if (is_first && peer->attributes().qp_state == IBV_QPS_RTR) peer->raise(IBV_EVENT_COMM_EST);
  if (!check_remote(request, *peer)) return Outcome::done;

  if (request.is_send()) {
    const Outcome outcome = deliver_send(request, *peer);
    if (outcome != Outcome::done) return outcome;
  } else if (!request.is_read()) {
    const bool whole = land_part(request, {&request.remote, 1}, *peer);
    if (!whole) return Outcome::partly_done;
  }
  const std::uint64_t mtu = bytes_of(attributes().path_mtu);
  const auto packets = static_cast<std::uint32_t>(std::max<std::uint64_t>(1, (request.size + mtu - 1) / mtu));
  peer->expected_psn = send_psn = (send_psn + packets) & psn_mask;
  return Outcome::done;
}

ReliablePair::Outcome ReliablePair::retire(Request& request) {
  // An HCA may fetch a request again until it is acknowledged, so its keys must still hold.
  if (!check_local(request)) return Outcome::done;
  // The acknowledgement is on its way whatever has since become of the peer's queue pair.
  if (!request.is_read()) return peer_port() != nullptr ? Outcome::done : Outcome::no_answer;
  ReliablePair* const peer = find_peer();
  if (peer == nullptr) return Outcome::no_answer;
  if (!check_remote(request, *peer)) return Outcome::done;
  return land_part(request, {&request.remote, 1}, *peer) ? Outcome::done : Outcome::partly_done;
}

ReliablePair::Outcome ReliablePair::deliver_send(Request& request, ReliablePair& peer) {
  if (!peer.claim_receive()) return Outcome::not_ready;
  Violations& violations = hardware().violations;
  const Entries room = peer.landing->entries;
  const ibv_pd& domain = peer.srq != nullptr ? *peer.srq->pd : *peer.pd;
  ibv_wc entry{.byte_len = static_cast<std::uint32_t>(request.size)};
  if (const auto fault = hardware().memory.fault_in(room, domain, Memory::Use::local_write)) {
    entry.status = violations.refuse(IBV_WC_LOC_PROT_ERR, "a receive's buffer: {}", *fault);
    request.status = IBV_WC_REM_OP_ERR;
  } else if (request.size > total_bytes(room)) {
    entry.status = violations.refuse(IBV_WC_LOC_LEN_ERR, "a send of {} bytes met a receive of {}", request.size,
                                     total_bytes(room));
    request.status = IBV_WC_REM_INV_REQ_ERR;
  } else if (!land_part(request, room, peer)) {
    return Outcome::partly_done;
  }
  if (request.immediate) {
    entry.wc_flags = IBV_WC_WITH_IMM;
    entry.imm_data = *request.immediate;
  }
  peer.complete_receive(entry, request.has(IBV_SEND_SOLICITED));
  return Outcome::done;
}

bool ReliablePair::land_part(Request& request, Entries far_end, ReliablePair& peer) {
  const std::uint64_t part = (request.first_part + request.parts - request.parts_landed) % request.parts;
  const std::uint64_t offset = request.size * part / request.parts;
  const std::uint64_t size = request.size * (part + 1) / request.parts - offset;
  Memory& memory = hardware().memory;
  if (request.is_read()) {
    memory.copy(far_end, request.local, offset, size);
  } else if (request.has(IBV_SEND_INLINE)) {
    memory.scatter(far_end, offset, std::span(request.inline_data).subspan(offset, size));
  } else {
    memory.copy(request.local, far_end, offset, size);
  }
  (request.is_read() ? peer.port() : port()).bytes_sent += size;
  (request.is_read() ? port() : peer.port()).bytes_received += size;
  return ++request.parts_landed == request.parts;
}

// ---- Checks ----

Port* ReliablePair::peer_port() const { return hardware().fabric.destination(port(), attributes().ah_attr); }

ReliablePair* ReliablePair::find_peer() const {
  const Port* const far_port = peer_port();
  if (far_port == nullptr) return nullptr;
  auto* const peer = dynamic_cast<ReliablePair*>(far_port->owner->queue_pair(attributes().dest_qp_num));
  if (peer == nullptr || !peer->can_receive() || &peer->port() != far_port) return nullptr;
  const bool answers_us = peer->peer_port() == &port() && peer->attributes().dest_qp_num == qp_num;
  return answers_us && pkeys_match(pkey(), peer->pkey()) ? peer : nullptr;
}

bool ReliablePair::check_local(Request& request) {
  Violations& violations = hardware().violations;
  const char* const kind = request.is_read() ? "a READ's target" : "a request's source";
  if (const auto fault = hardware().memory.fault_in(request.local, *pd, request.local_use())) {
    request.status = violations.refuse(IBV_WC_LOC_PROT_ERR, "{}: {}", kind, *fault);
  } else if (request.size > hca().provider->max_message_bytes) {
    request.status = violations.refuse(IBV_WC_LOC_LEN_ERR, "{} bytes are more than max_msg_sz", request.size);
  }
  return request.status == IBV_WC_SUCCESS;
}

bool ReliablePair::check_remote(Request& request, ReliablePair& peer) {
  Violations& violations = hardware().violations;
  const ibv_qp_attr& ours = attributes();
  const ibv_qp_attr& theirs = peer.attributes();
  const char* const kind = request.is_read() ? "a READ" : "a WRITE";
  const auto use = request.is_read() ? Memory::Use::remote_read : Memory::Use::remote_write;
  if (ours.path_mtu != theirs.path_mtu && request.size > bytes_of(std::min(ours.path_mtu, theirs.path_mtu))) {
    request.status = violations.refuse(IBV_WC_REM_INV_REQ_ERR, "one end has an MTU of {}, and the other of {}",
                                       bytes_of(ours.path_mtu), bytes_of(theirs.path_mtu));
  } else if (request.is_send()) {
    return true;
  } else if (request.is_read() && ours.max_rd_atomic > theirs.max_dest_rd_atomic) {
    request.status = violations.refuse(IBV_WC_REM_INV_REQ_ERR, "max_rd_atomic is {}, and the peer takes {} READs",
                                       ours.max_rd_atomic, theirs.max_dest_rd_atomic);
  } else if ((theirs.qp_access_flags & static_cast<unsigned>(use)) == 0) {
    request.status = violations.refuse(IBV_WC_REM_INV_REQ_ERR, "the peer's qp_access_flags forbid {}", kind);
  } else if (const auto fault = hardware().memory.fault_in({&request.remote, 1}, *peer.pd, use)) {
    request.status = violations.refuse(IBV_WC_REM_ACCESS_ERR, "{} at the peer: {}", kind, *fault);
  }
  if (request.status == IBV_WC_SUCCESS) return true;
  peer.raise(request.status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  peer.enter_error_state();
  return false;
}

}  // namespace model
