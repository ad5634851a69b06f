// A queue pair as the program sees it: its states, its attributes and its two queues.
// How requests travel is up to the derived class.
#pragma once

#include "model/adapter/completion_queue.hpp"
#include "model/adapter/hardware.hpp"
#include "model/adapter/request.hpp"

namespace model {

/// Returns 0, or an error number and the first request that was not taken.
[[nodiscard]] int post_receives(ReceiveQueue& queue, ibv_recv_wr* first, ibv_recv_wr** refused, Violations& violations);

class QueuePair : public ibv_qp {
 public:
  /// `granted` has the sizes that the program is told.
  QueuePair(Hardware& hardware, ibv_pd& domain, const ibv_qp_init_attr& granted, Charge charge);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  virtual ~QueuePair();

  // These return 0 or an error number.
  [[nodiscard]] int modify(const ibv_qp_attr& wanted, int mask);
  [[nodiscard]] int post_send(ibv_send_wr* first, ibv_send_wr** refused);
  [[nodiscard]] int post_receive(ibv_recv_wr* first, ibv_recv_wr** refused);

  /// The adapter gives up on it, through no fault of the program's.
  void fail();

  /// The program has polled `completion`.
  void free_slots(const Completion& completion);
  [[nodiscard]] bool uses(const ibv_ah& address) const;

  /// Unlike ibv_qp::state, which the library only caches, this shows the errors that the adapter has met.
  [[nodiscard]] const ibv_qp_attr& attributes() const { return attributes_; }
  [[nodiscard]] bool signals_all() const { return signals_all_; }
  [[nodiscard]] bool can_receive() const;
  [[nodiscard]] Hca& hca() const { return Context::of(context).hca(); }
  /// These two need a state past RESET.
  [[nodiscard]] Port& port() const { return *hca().port(attributes_.port_num); }
  [[nodiscard]] std::uint16_t pkey() const { return port().pkeys[attributes_.pkey_index]; }

  Connection record;  ///< Those of its fields that are not attributes.
  unsigned unacknowledged_events = 0;

 protected:
  /// There are new requests.
  virtual void ring_doorbell() = 0;
  /// All scheduled work has been cancelled, by an error or a reset.
  virtual void on_stopped() = 0;

  /// Completes the oldest request with its status. A failure puts the queue pair in the error state.
  void complete_request();
  /// Moves the next receive to `landing`, unless one is there. False if none is posted.
  [[nodiscard]] bool claim_receive();
  /// Completes `landing`, with the same effect of a failure.
  void complete_receive(ibv_wc entry, bool solicited = false);
  void enter_error_state();
  void raise(ibv_event_type type);

  [[nodiscard]] Hardware& hardware() const { return hardware_; }

  std::deque<Request> requests;  ///< Those that have yet to complete.
  std::optional<Receive> landing;
  std::uint32_t send_psn = 0;
  std::uint32_t expected_psn = 0;

 private:
  [[nodiscard]] std::optional<std::string> fault_in(const ibv_qp_attr& wanted, int mask) const;
  [[nodiscard]] std::optional<std::string> fault_in(const ibv_send_wr& request) const;
  void adopt(const ibv_qp_attr& wanted, int mask);
  [[nodiscard]] Entries entries_of(const ibv_send_wr& request) const;
  void enqueue(const ibv_send_wr& posted);
  void count(const Request& request);
  [[nodiscard]] ReceiveQueue& receives();
  void flush_later();
  void flush();
  void discard_work();

  Hardware& hardware_;
  Charge charge_;
  ibv_qp_attr attributes_{};
  bool signals_all_;
  bool was_reset_ = false;
  ReceiveQueue own_receives_;
  std::uint64_t requests_posted_ = 0;
  /// A request holds its slot, and its address handle, until its completion or a later one is polled.
  std::uint64_t requests_freed_ = 0;
  std::map<std::uint64_t, const ibv_ah*> address_handles_;  ///< By the request's sequence.
};

}  // namespace model
