// A connection that rdma_cm makes, to an IP address.
//
// The queue pair is not rdma_cm's but ours. So it lives in the process's own protection domain, and
// its MTU can be the smaller of the two ends', where rdma_cm would impose the dialler's.
#pragma once

#include <pthread.h>

#include "ib/connect/cm_channel.hpp"
#include "ib/connect/connection.hpp"
#include "ib/connect/event_sources.hpp"

namespace bmi::ib {

/// Turns away a connection's request.
void reject(rdma_cm_id* id, Refusal why);
/// Whether `id` is bound to that port of that HCA.
[[nodiscard]] bool is_bound_to(const rdma_cm_id& id, const DeviceId& device, std::uint8_t port);

class CmConnection final : public Connection {
 public:
  struct Ends {
    std::uint8_t port = 0;
    base::SocketAddress local;
    base::SocketAddress remote;
  };

  /// It becomes the `context` of `id`. `device` and `wakeup` outlive it.
  CmConnection(Owned<rdma_cm_id> id, const Device& device, const Ends& ends, const Wakeup& wakeup);
  ~CmConnection() override;

  [[nodiscard]] const Device& device() const { return device_; }
  void on_event(const CmEvent& event);

  Result<void> find_path() override;
  Result<void> request(const ibv_qp& pair, const Hello& offer) override;
  Result<void> confirm() override;
  Result<void> accept(const ibv_qp& pair, const Hello& agreed) override;
  void refuse(Refusal why) override { reject(id_.get(), why); }
  Result<Transition> transition_to(ibv_qp_state state) const override;
  [[nodiscard]] std::optional<std::string> why_cut_off(const Port& port) const override;
  [[nodiscard]] bool has_ended() const override { return state_ == State::ended; }
  [[nodiscard]] bool uses_rdma_cm() const override { return true; }
  void on_wakeup() override;
  void stop_request() override;
  [[nodiscard]] bool awaits_driver(Clock::time_point now) override;
  [[nodiscard]] Owned<rdma_cm_id> give_up_id() override;

 private:
  // What rdma_cm has told of the connection. Its events come in no order that we control, so none is an error here.
  //   unanswered           -> answered  any event after those that resolve the address and the route
  //   unanswered, answered -> ended     a disconnect, a rejection, or the HCA's removal
  enum class State { unanswered, answered, ended };

  void note_event(rdma_cm_event_type type);
  Result<void> resolve_route() const;
  void set_terms(const ibv_qp& pair, const Hello& hello);
  static void* connect_in_thread(void* connection);

  Owned<rdma_cm_id> id_;
  const Device& device_;
  Ends ends_;
  const Wakeup& wakeup_;
  State state_ = State::unanswered;
  Hello hello_;
  rdma_conn_param terms_{};

  std::optional<pthread_t> requester_;
  Clock::time_point grace_ends_;
  std::atomic<int> request_error_ = 0;
  std::atomic<bool> requested_ = false;
};

}  // namespace bmi::ib
