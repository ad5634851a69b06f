#include "ib/connect/cm_connection.hpp"

#include <base/blocked_signals.hpp>
#include <base/fail.hpp>

namespace bmi::ib {
namespace {

constexpr int resolve_limit_ms = 2000;

timespec to_wall_clock(Clock::time_point time) {
  const std::chrono::nanoseconds then = std::chrono::system_clock::now().time_since_epoch() + (time - Clock::now());
  return {.tv_sec = then.count() / std::nano::den, .tv_nsec = then.count() % std::nano::den};
}

}  // namespace

void reject(rdma_cm_id* id, Refusal why) {
  const Hello hello{.refusal = why};
  rdma_reject(id, &hello, sizeof hello);
}

bool is_bound_to(const rdma_cm_id& id, const DeviceId& device, std::uint8_t port) {
  return id.verbs != nullptr && id.verbs->device->dev_name == device.node && id.port_num == port;
}

CmConnection::CmConnection(Owned<rdma_cm_id> id, const Device& device, const Ends& ends, const Wakeup& wakeup)
    : id_(std::move(id)), device_(device), ends_(ends), wakeup_(wakeup) {
  id_->context = this;
}

CmConnection::~CmConnection() {
  stop_request();
  std::ignore = give_up_id();
}

// An id outlives rdma_destroy_id() on a thread whose credentials are not the channel's, and may then still have events.
Owned<rdma_cm_id> CmConnection::give_up_id() {
  if (id_) id_->context = nullptr;
  return std::move(id_);
}

// ---- Events ----

void CmConnection::on_event(const CmEvent& event) {
  note_event(event.type);
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
    const auto asked = resolve_route();
    if (!asked) events().on_lost(asked.error());
  } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
    events().on_path();
  } else if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE || event.type == RDMA_CM_EVENT_ESTABLISHED) {
    events().on_answer(event.private_data);
  } else {
    events().on_lost(event.as_failure());
  }
}

void CmConnection::note_event(rdma_cm_event_type type) {
  if (type == RDMA_CM_EVENT_DISCONNECTED || type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    state_ = State::ended;
  } else if (type > RDMA_CM_EVENT_ROUTE_ERROR && state_ == State::unanswered) {
    state_ = State::answered;
  }
}

std::optional<std::string> CmConnection::why_cut_off(const Port& port) const {
  const auto* const own = port.find(ends_.local);
  if (own == nullptr) return fmt::format("the port lost its address {}", ends_.local.host());
  if (!own->running) return "the port went down";
  return std::nullopt;
}

// ---- The queue pair ----

Result<Connection::Transition> CmConnection::transition_to(ibv_qp_state state) const {
  Transition next{.attributes = {.qp_state = state}};
  const int status = rdma_init_qp_attr(id_.get(), &next.attributes, &next.mask);
  if (status != 0) return base::fail_errno(errno, "the connection has gone");
  return next;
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

Result<void> CmConnection::find_path() {
  const int status = rdma_resolve_addr(id_.get(), const_cast<sockaddr*>(ends_.local.get()),
                                       const_cast<sockaddr*>(ends_.remote.get()), resolve_limit_ms);
  if (status != 0) return base::fail_errno(errno, "cannot dial from {}", ends_.local.host());
  return {};
}

Result<void> CmConnection::resolve_route() const {
  if (!is_bound_to(*id_, device_.id(), ends_.port)) {
    return base::fail(Errc::unreachable, "the kernel routes it through another HCA; see `ip route get {} from {}`",
                      ends_.remote.host(), ends_.local.host());
  }
  const int status = rdma_resolve_route(id_.get(), resolve_limit_ms);
  if (status != 0) return base::fail_errno(errno, "cannot look for a path");
  return {};
}

Result<void> CmConnection::request(const ibv_qp& pair, const Hello& offer) {
  set_terms(pair, offer);
  if (!device_.limits().quirks.connect_in_thread) {
    const int status = rdma_connect(id_.get(), &terms_);
    if (status != 0) return base::fail_errno(errno, "cannot connect");
    return {};
  }
  grace_ends_ = Clock::now() + connect_grace;
  const base::BlockedSignals inherited;
  pthread_t thread{};
  if (const int error = pthread_create(&thread, nullptr, connect_in_thread, this)) {
    return base::fail_errno(error, "cannot start a thread");
  }
  requester_ = thread;
  return {};
}

void* CmConnection::connect_in_thread(void* connection) {
  auto* const self = static_cast<CmConnection*>(connection);
  self->requested_ = rdma_connect(self->id_.get(), &self->terms_) == 0;
  if (!self->requested_) {
    self->request_error_ = errno;
    self->wakeup_.signal();
  }
  return nullptr;
}

// A request that fails in its thread raises no rdma_cm event.
void CmConnection::on_wakeup() {
  const int error = request_error_;
  if (error == 0) return;
  events().on_lost(error == ECONNREFUSED ? nothing_listens() : base::fail_errno(error, "cannot connect"));
}

bool CmConnection::awaits_driver(Clock::time_point now) {
  if (now >= grace_ends_) stop_request();
  return (requester_ || requested_) && state_ == State::unanswered && request_error_ == 0;
}

void CmConnection::stop_request() {
  if (!requester_) return;
  const pthread_t thread = *std::exchange(requester_, std::nullopt);
  const timespec limit = to_wall_clock(grace_ends_);
  if (pthread_timedjoin_np(thread, nullptr, &limit) == 0) return;
  pthread_cancel(thread);  // It is inside write(), and holds no lock.
  pthread_join(thread, nullptr);
}

Result<void> CmConnection::confirm() {
  const int status = rdma_establish(id_.get());
  if (status != 0) return base::fail_errno(errno, "cannot confirm the connection");
  return {};
}

// ---- Accepting ----

Result<void> CmConnection::accept(const ibv_qp& pair, const Hello& agreed) {
  set_terms(pair, agreed);
  const int status = rdma_accept(id_.get(), &terms_);
  if (status != 0) return base::fail_errno(errno, "cannot accept the connection");
  return {};
}

}  // namespace bmi::ib
