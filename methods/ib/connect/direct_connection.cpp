#include "ib/connect/direct_connection.hpp"

#include <sodium.h>

#include <base/fail.hpp>

namespace bmi::ib {
namespace {

/// Packets of an earlier connection between the same two queue pairs are then all but sure to be out of sequence.
std::uint32_t draw_first_packet() { return randombytes_uniform(1U << 24U); }

std::uint64_t draw_connection_id() {
  std::uint64_t id = 0;
  randombytes_buf(&id, sizeof id);
  return id;
}

}  // namespace

DirectConnection::DirectConnection(std::shared_ptr<DirectPort> port, const DirectAddress& listener)
    : port_(std::move(port)),
      own_(port_->fabric_address()),
      role_(Role::dialler),
      state_(State::knocking),
      peer_{listener.gid, listener.lid, listener.queue_pair},
      ours_{.flags = listener.has_ip ? Datagram::dialled_has_ip : Datagram::Flag{},
            .connection = draw_connection_id(),
            .first_packet = draw_first_packet()} {
  port_->add(ours_.id(), role_, *this);
}

DirectConnection::DirectConnection(std::shared_ptr<DirectPort> port, const DirectPort::Request& request)
    : port_(std::move(port)),
      own_(port_->fabric_address()),
      role_(Role::listener),
      state_(State::connected),
      peer_(request.from),
      ours_{.connection = request.datagram.connection, .first_packet = draw_first_packet()} {
  adopt(request.datagram);
  port_->add(ours_.id(), role_, *this);
}

// If this is lost, the peer learns it from the core over another link, or from our silence.
DirectConnection::~DirectConnection() {
  port_->remove(ours_.id(), role_);
  if (state_ == State::knocking || state_ == State::ended) return;
  const auto kind = role_ == Role::dialler ? Datagram::Kind::dialler_closes : Datagram::Kind::listener_closes;
  port_->send_with(handle_, peer_, {.kind = kind, .connection = ours_.connection});
}

// ---- Steps ----

Result<void> DirectConnection::find_path() {
  begin_step(Datagram::Kind::knock);
  return {};
}

Result<void> DirectConnection::request(const ibv_qp& pair, const Hello& offer) {
  ours_.queue_pair = pair.qp_num;
  ours_.hello = offer;
  state_ = State::requesting;
  begin_step(Datagram::Kind::request);
  return {};
}

Result<void> DirectConnection::accept(const ibv_qp& pair, const Hello& agreed) {
  ours_.queue_pair = pair.qp_num;
  ours_.hello = agreed;
  begin_step(Datagram::Kind::answer);
  return {};
}

void DirectConnection::refuse(Refusal why) {
  state_ = State::ended;
  port_->refuse(peer_, ours_.id(), why);
}

void DirectConnection::begin_step(Datagram::Kind kind) {
  ours_.kind = kind;
  if (port_->needs_global_route()) ours_.flags |= Datagram::needs_global_route;
  tries_ = 0;
  send_step(Clock::now());
}

void DirectConnection::send_step(Clock::time_point now) {
  sent_at_ = now;
  auto handle = port_->send(peer_, ours_);
  if (handle != nullptr) ++tries_;
  if (handle_ == nullptr || handle_->state() != AddressHandle::State::ready) handle_ = std::move(handle);
}

void DirectConnection::tick(Clock::time_point now) {
  if (state_ > State::requesting || now - sent_at_ < pause_between_tries) return;
  if (tries_ < most_tries) return send_step(now);
  const char* const why =
      state_ == State::knocking
          ? "no answer; the two ports may be on separate fabrics, or the program has gone or is busy"
          : "the program there stopped answering";
  events().on_lost({Errc::unreachable, why});
}

void DirectConnection::on_datagram(const Datagram& datagram, const DatagramPeer& from) {
  using Kind = Datagram::Kind;
  const bool is_answer = datagram.kind == Kind::answer && state_ == State::requesting;
  if (state_ == State::ended || from.gid != peer_.gid) return;
  if (from.queue_pair != peer_.queue_pair && !is_answer) return;
  if (const auto same = check_version(datagram.version); !same) return end(same.error());

  if (datagram.kind == Kind::present && state_ == State::knocking) {
    events().on_path();
  } else if (is_answer) {
    peer_.queue_pair = from.queue_pair;  // In a group, that of the context which has the link.
    state_ = datagram.hello.refusal == Refusal::none ? State::connected : State::ended;
    adopt(datagram);
    events().on_answer(std::as_bytes(std::span(&datagram.hello, 1)));
  } else if (datagram.kind == Kind::request) {
    send_step(Clock::now());  // Our answer was lost.
  } else if (datagram.kind == Kind::dialler_closes || datagram.kind == Kind::listener_closes) {
    end({Errc::peer_lost, "the peer closed the connection"});
  }
}

void DirectConnection::adopt(const Datagram& theirs) {
  peer_queue_pair_ = theirs.queue_pair;
  peer_first_packet_ = theirs.first_packet;
  peer_needs_global_route_ = theirs.has(Datagram::needs_global_route);
}

void DirectConnection::end(Error cause) {
  state_ = State::ended;
  events().on_lost(std::move(cause));
}

// ---- The queue pair ----

Result<Connection::Transition> DirectConnection::transition_to(ibv_qp_state state) const {
  Transition next{.attributes = {.qp_state = state}, .mask = IBV_QP_STATE};
  ibv_qp_attr& attributes = next.attributes;
  if (state == IBV_QPS_INIT) {
    attributes.pkey_index = port_->partition_index();
    attributes.port_num = port_->number();
    next.mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  } else if (state == IBV_QPS_RTR) {
    attributes.ah_attr = port_->path_to(peer_, port_->needs_global_route() || peer_needs_global_route_);
    attributes.path_mtu = IBV_MTU_4096;
    attributes.dest_qp_num = peer_queue_pair_;
    attributes.rq_psn = peer_first_packet_;
    next.mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                 IBV_QP_MIN_RNR_TIMER;
  } else {
    attributes.sq_psn = ours_.first_packet;
    next.mask |= IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return next;
}

std::optional<std::string> DirectConnection::why_cut_off(const Port& port) const {
  if (!port.fabric_address) return "the port went down";
  if (*port.fabric_address != own_) return "the port's LID or GID has changed";
  return std::nullopt;
}

}  // namespace bmi::ib
