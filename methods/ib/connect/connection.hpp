// How the two ends of a link find each other and swap their Hellos. rdma_cm does that for an IP address, and
// datagrams of our own do it for a port without one.
#pragma once

#include "ib/device/device.hpp"
#include "ib/queues/wire.hpp"

namespace bmi::ib {

enum class Role { dialler, listener };

/// Credits rule out a receiver that is not ready, unless another peer oversteps them on a shared queue. 7 is without
/// end.
inline constexpr std::uint8_t not_ready_retries = 7;

/// All but on_lost() are raised only inside the method's poll.
class ConnectionEvents {
 public:
  /// The dialler may send its request.
  virtual void on_path() = 0;
  /// For the dialler, the listener's `hello`. For the listener, the dialler's confirmation, if there is one.
  virtual void on_answer(ConstBytes hello) = 0;
  virtual void on_lost(Error cause) = 0;

 protected:
  ~ConnectionEvents() = default;
};

/// Destroying it tells the peer, as far as that can be done without waiting.
class Connection {
 public:
  /// The arguments of ibv_modify_qp().
  struct Transition {
    ibv_qp_attr attributes{};
    int mask = 0;
  };

  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  /// Comes before any other call.
  void set_events(ConnectionEvents& events) { events_ = &events; }

  // ---- The dialler's steps ----

  virtual Result<void> find_path() = 0;
  virtual Result<void> request(const ibv_qp& pair, const Hello& offer) = 0;
  /// Comes once the queue pair is ready. Not on iWARP, whose kernel driver does both.
  virtual Result<void> confirm() { return {}; }

  // ---- The listener's step ----

  /// Comes once the queue pair is ready.
  virtual Result<void> accept(const ibv_qp& pair, const Hello& agreed) = 0;
  virtual void refuse(Refusal why) = 0;

  // ---- For both ----

  /// It fills in the path and the peer's numbers. The caller fills in the terms that `mask` also names.
  virtual Result<Transition> transition_to(ibv_qp_state state) const = 0;
  /// Why it can no longer work, given how its port is now.
  [[nodiscard]] virtual std::optional<std::string> why_cut_off(const Port& port) const = 0;
  /// Whether the peer has closed or refused it, or its HCA has gone.
  [[nodiscard]] virtual bool has_ended() const = 0;
  [[nodiscard]] virtual bool uses_rdma_cm() const { return false; }
  virtual void tick(Clock::time_point /*now*/) {}
  /// The context's Wakeup was signalled, perhaps for this connection.
  virtual void on_wakeup() {}
  /// Its path may be dead, so a word to the peer would only wait in the adapter.
  virtual void on_dead_path() {}

  // ---- For the software adapters: see quirks.hpp ----

  /// After this the request no longer uses the queue pair. It first waits out what is left of the request's grace.
  virtual void stop_request() {}
  /// Whether an iWARP driver has the request, and has not yet answered it. Until it has, destroying the queue pair
  /// or the connection waits, which on a dead path is minutes. Abandons the request once its grace is over.
  [[nodiscard]] virtual bool awaits_driver(Clock::time_point /*now*/) { return false; }
  [[nodiscard]] virtual Owned<rdma_cm_id> give_up_id() { return nullptr; }

 protected:
  [[nodiscard]] ConnectionEvents& events() const { return *events_; }

 private:
  ConnectionEvents* events_ = nullptr;
};

}  // namespace bmi::ib
