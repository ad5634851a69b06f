// Setting up one reliable connection through rdma_cm.
//
// The queue pair is not rdma_cm's but ours. So it lives in the process's own protection domain, and
// its MTU can be the smaller of the two ends', where rdma_cm would impose the dialler's.
#pragma once

#include <pthread.h>

#include "ib/device/device.hpp"
#include "ib/queues/wire.hpp"

namespace bmi::ib {

/// A copy of an rdma_cm event. An id cannot be destroyed until its events are acknowledged.
struct CmEvent {
  rdma_cm_id* id = nullptr;
  rdma_cm_event_type type{};
  int status = 0;
  std::vector<std::byte> private_data;

  /// The next one, if any is waiting.
  static std::optional<CmEvent> read(rdma_event_channel* channel);
  /// What it means, if it is not one that the connection was waiting for.
  [[nodiscard]] Error as_failure() const;
};

/// Turns away a connection's request.
void reject(rdma_cm_id* id, Refusal why);
/// Whether `id` is bound to that port of that HCA.
[[nodiscard]] bool is_bound_to(const rdma_cm_id& id, const DeviceId& device, std::uint8_t port);

class CmConnection {
 public:
  /// If a request fails after request() has returned, and with no event, the eventfd `failed_fd` is written to.
  CmConnection(Owned<rdma_cm_id> id, const DeviceLimits& limits, int failed_fd)
      : id_(std::move(id)), limits_(limits), failed_fd_(failed_fd) {}
  CmConnection(const CmConnection&) = delete;
  CmConnection& operator=(const CmConnection&) = delete;
  ~CmConnection() { stop_request(); }

  [[nodiscard]] rdma_cm_id* id() const { return id_.get(); }

  // ---- The dialler's steps, each after the event that answers the one before ----

  Result<void> resolve_address(base::SocketAddress source, base::SocketAddress target);
  Result<void> resolve_route() const;
  Result<void> request(ibv_qp& pair, const Hello& offer);
  /// Not on iWARP, whose kernel driver does it.
  Result<void> establish(ibv_qp& pair, const Hello& agreed);

  /// Why `failed_fd` was written to, if it was for this connection.
  [[nodiscard]] std::optional<Error> request_failure() const;
  /// After this the request no longer uses the queue pair. It first waits out what is left of the request's grace.
  void stop_request();
  /// Stops the request if its grace is over, and so never waits.
  void stop_late_request(Clock::time_point now) {
    if (now >= grace_ends_) stop_request();
  }
  /// Whether an iWARP driver has the request, and has not yet answered it. Until it has, destroying the
  /// queue pair or the id waits, which on a dead path is minutes.
  [[nodiscard]] bool awaits_driver() const {
    return (requester_ || requested_) && state_ == State::unanswered && request_error_ == 0;
  }
  void note_event(rdma_cm_event_type type);
  /// Whether the peer has closed it, which is a rejection until it has our confirmation, or its HCA has gone.
  [[nodiscard]] bool has_ended() const { return state_ == State::ended; }
  [[nodiscard]] Owned<rdma_cm_id> give_up_id() { return std::move(id_); }

  // ---- The listener's step ----

  Result<void> accept(ibv_qp& pair, const Hello& agreed);

  /// Lets receives be posted. It comes before request() and accept().
  Result<void> prepare(ibv_qp& pair, bool peer_writes);

 private:
  // What rdma_cm has told of the connection. Its events come in no order that we control, so none is an error here.
  //   unanswered           -> answered  any event after those that resolve the address and the route
  //   unanswered, answered -> ended     a disconnect, a rejection, or the HCA's removal
  enum class State { unanswered, answered, ended };

  Result<void> move(ibv_qp& pair, ibv_qp_state state) const;
  Result<void> make_ready(ibv_qp& pair);
  void set_terms(const ibv_qp& pair, const Hello& hello);
  static void* connect_in_thread(void* connection);

  Owned<rdma_cm_id> id_;
  const DeviceLimits& limits_;
  int failed_fd_;
  State state_ = State::unanswered;
  bool peer_writes_ = false;
  Hello hello_;
  rdma_conn_param terms_{};

  std::optional<pthread_t> requester_;
  Clock::time_point grace_ends_;
  std::atomic<int> request_error_ = 0;
  std::atomic<bool> requested_ = false;
};

}  // namespace bmi::ib
