#include "ib/connect/cm_connection.hpp"

#include <sys/eventfd.h>

#include <base/fail.hpp>

#include "ib/memory/blocked_signals.hpp"

namespace bmi::ib {
namespace {

constexpr int resolve_limit_ms = 2000;
// 4.096 us x 2^17 is 0.54 s. Less makes a slow or congested rail send everything twice.
constexpr std::uint8_t acknowledgement_timeout = 17;
// Credits rule this out, unless another peer oversteps them on a shared queue. 7 is without end.
constexpr std::uint8_t not_ready_retries = 7;
constexpr std::uint8_t not_ready_pause = 12;  // 0.64 ms

// Reasons for a rejection, from the InfiniBand specification.
constexpr int no_such_service = 8;
constexpr int stale_connection = 10;
constexpr int rejected_by_program = 28;

Error nothing_listens() { return {Errc::peer_lost, "nothing listens there"}; }

timespec to_wall_clock(Clock::time_point time) {
  const std::chrono::nanoseconds then = std::chrono::system_clock::now().time_since_epoch() + (time - Clock::now());
  return {.tv_sec = then.count() / std::nano::den, .tv_nsec = then.count() % std::nano::den};
}

}  // namespace

// ---- Events ----

std::optional<CmEvent> CmEvent::read(rdma_event_channel* channel) {
  // The room comes first, as a request that was taken and then dropped would leak its id.
  std::vector<std::byte> private_data;
  private_data.reserve(UINT8_MAX);
  rdma_cm_event* raw = nullptr;
  if (rdma_get_cm_event(channel, &raw) != 0) return std::nullopt;
  const std::unique_ptr<rdma_cm_event, int (*)(rdma_cm_event*)> event(raw, rdma_ack_cm_event);
  const auto* const data = static_cast<const std::byte*>(event->param.conn.private_data);
  const std::size_t size = data != nullptr ? event->param.conn.private_data_len : 0;
  private_data.assign(data, data + size);
  return CmEvent{event->id, event->event, event->status, std::move(private_data)};
}

Error CmEvent::as_failure() const {
  const std::string why = status < 0 ? std::generic_category().message(-status) : fmt::format("status {}", status);
  switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
      return base::fail(Errc::unreachable, "no host answers at that address ({}); check its port, and try ping", why);
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return base::fail(Errc::unreachable, "the fabric has no path to it ({}); check the subnet manager", why);
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
      return base::fail(Errc::unreachable, "no HCA answers there ({}); check that the address is an RDMA port's", why);
    case RDMA_CM_EVENT_REJECTED:
      if (const auto hello = parse_hello(private_data); !hello && hello.error().code != Errc::protocol) {
        return hello.error();
      }
      if (status == no_such_service || status == -ECONNREFUSED) return nothing_listens();
      if (status == stale_connection) return {Errc::unreachable, "the peer still holds an earlier connection"};
      if (status == rejected_by_program) return {Errc::unreachable, "the program there rejected the connection"};
      return base::fail(Errc::unreachable, "the connection was rejected ({})", why);
    case RDMA_CM_EVENT_DISCONNECTED: return {Errc::peer_lost, "the peer closed the connection"};
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return {Errc::unreachable, "the HCA was removed"};
    case RDMA_CM_EVENT_ADDR_CHANGE: return {Errc::unreachable, "its address moved to another port"};
    default: return base::fail(Errc::system, "unexpected {} ({})", rdma_event_str(type), why);
  }
}

void reject(rdma_cm_id* id, Refusal why) {
  const Hello hello{.refusal = why};
  rdma_reject(id, &hello, sizeof hello);
}

bool is_bound_to(const rdma_cm_id& id, const DeviceId& device, std::uint8_t port) {
  return id.verbs != nullptr && id.verbs->device->dev_name == device.node && id.port_num == port;
}

void CmConnection::note_event(rdma_cm_event_type type) {
  if (type == RDMA_CM_EVENT_DISCONNECTED || type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    state_ = State::ended;
  } else if (type > RDMA_CM_EVENT_ROUTE_ERROR && state_ == State::unanswered) {
    state_ = State::answered;
  }
}

// ---- The queue pair's states ----

Result<void> CmConnection::move(ibv_qp& pair, ibv_qp_state state) const {
  ibv_qp_attr next{.qp_state = state};
  int given = 0;
  if (rdma_init_qp_attr(id(), &next, &given) != 0) return base::fail_errno(errno, "the connection has gone");
  if (!limits_.iwarp) {
    // Only those that `given` names for this state count. The peer's probes are READs.
    next.qp_access_flags = IBV_ACCESS_REMOTE_READ | (peer_writes_ ? IBV_ACCESS_REMOTE_WRITE : 0);
    next.path_mtu = std::min(next.path_mtu, static_cast<ibv_mtu>(hello_.mtu));
    next.max_rd_atomic = next.max_dest_rd_atomic = hello_.reads;
    next.min_rnr_timer = not_ready_pause;
    next.timeout = acknowledgement_timeout;
    next.retry_cnt = transport_retries;
    next.rnr_retry = not_ready_retries;
  }
  if (const int error = ibv_modify_qp(&pair, &next, given)) {
    return base::fail_errno(error, "cannot bring the queue pair to state {}", static_cast<int>(state));
  }
  return {};
}

Result<void> CmConnection::prepare(ibv_qp& pair, bool peer_writes) {
  peer_writes_ = peer_writes;
  return move(pair, IBV_QPS_INIT);
}

Result<void> CmConnection::make_ready(ibv_qp& pair) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) TRY(move(pair, state));
  return {};
}

void CmConnection::set_terms(const ibv_qp& pair, const Hello& hello) {
  hello_ = hello;
  terms_ = {.private_data = &hello_,
            .private_data_len = sizeof hello_,
            .responder_resources = hello.reads,
            .initiator_depth = hello.reads,
            .retry_count = transport_retries,
            .rnr_retry_count = not_ready_retries,
            .srq = static_cast<std::uint8_t>(pair.srq != nullptr),
            .qp_num = pair.qp_num};
}

// ---- Dialling ----

Result<void> CmConnection::resolve_address(base::SocketAddress source, base::SocketAddress target) {
  if (rdma_resolve_addr(id(), const_cast<sockaddr*>(source.get()), const_cast<sockaddr*>(target.get()),
                        resolve_limit_ms) != 0) {
    return base::fail_errno(errno, "cannot dial from {}", source.host());
  }
  return {};
}

Result<void> CmConnection::resolve_route() const {
  if (rdma_resolve_route(id(), resolve_limit_ms) != 0) return base::fail_errno(errno, "cannot look for a path");
  return {};
}

Result<void> CmConnection::request(ibv_qp& pair, const Hello& offer) {
  set_terms(pair, offer);
  if (!limits_.quirks.connect_in_thread) {
    const int status = rdma_connect(id(), &terms_);
    if (status != 0) return base::fail_errno(errno, "cannot connect");
    return {};
  }
  grace_ends_ = Clock::now() + connect_grace;
  const BlockedSignals inherited;
  pthread_t thread{};
  if (const int error = pthread_create(&thread, nullptr, connect_in_thread, this)) {
    return base::fail_errno(error, "cannot start a thread");
  }
  requester_ = thread;
  return {};
}

void* CmConnection::connect_in_thread(void* connection) {
  auto* const self = static_cast<CmConnection*>(connection);
  self->requested_ = rdma_connect(self->id(), &self->terms_) == 0;
  if (!self->requested_) {
    self->request_error_ = errno;
    eventfd_write(self->failed_fd_, 1);
  }
  return nullptr;
}

std::optional<Error> CmConnection::request_failure() const {
  if (request_error_ == 0) return std::nullopt;
  return request_error_ == ECONNREFUSED ? nothing_listens() : base::fail_errno(request_error_, "cannot connect");
}

void CmConnection::stop_request() {
  if (!requester_) return;
  const pthread_t thread = *std::exchange(requester_, std::nullopt);
  const timespec limit = to_wall_clock(grace_ends_);
  if (pthread_timedjoin_np(thread, nullptr, &limit) == 0) return;
  pthread_cancel(thread);  // It is inside write(), and holds no lock.
  pthread_join(thread, nullptr);
}

Result<void> CmConnection::establish(ibv_qp& pair, const Hello& agreed) {
  hello_.reads = std::min(hello_.reads, agreed.reads);
  hello_.mtu = std::min(hello_.mtu, agreed.mtu);
  TRY(make_ready(pair));
  if (rdma_establish(id()) != 0) return base::fail_errno(errno, "cannot confirm the connection");
  return {};
}

// ---- Accepting ----

Result<void> CmConnection::accept(ibv_qp& pair, const Hello& agreed) {
  set_terms(pair, agreed);
  TRY(make_ready(pair));
  if (rdma_accept(id(), &terms_) != 0) return base::fail_errno(errno, "cannot accept the connection");
  return {};
}

}  // namespace bmi::ib
