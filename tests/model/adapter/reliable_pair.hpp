// An RC queue pair. Each request passes two stages, each of which takes requests in order:
//
//   transmit   a send or a WRITE is fetched and lands; a READ is only accepted
//   retire     a READ's bytes land; the acknowledgement arrives, and the request completes
//
// Under a seed every step lags. So a send can take effect before an earlier READ has fetched anything, unless
// it is fenced, and can have arrived although it then fails.
#pragma once

#include "model/adapter/queue_pair.hpp"

namespace model {

class ReliablePair final : public QueuePair {
 public:
  using QueuePair::QueuePair;

  [[nodiscard]] Port* peer_port() const;

 private:
  /// A step that fails sets its request's status, and is `done`.
  enum class Outcome { done, partly_done, no_answer, not_ready };

  struct Stage {
    bool scheduled = false;
    unsigned timeouts = 0;
    unsigned not_ready_answers = 0;
  };

  void ring_doorbell() override;
  void on_stopped() override;

  [[nodiscard]] bool may_transmit() const;
  void schedule(Stage& stage, Scheduler::Duration delay);
  void step(Stage& stage);
  void await_timeout(Stage& stage);
  void await_receiver(Request& request);
  void pass_on(Stage& stage);

  [[nodiscard]] Outcome transmit(Request& request);
  [[nodiscard]] Outcome retire(Request& request);
  [[nodiscard]] Outcome deliver_send(Request& request, ReliablePair& peer);
  /// True when the last part has landed.
  [[nodiscard]] bool land_part(Request& request, Entries far_end, ReliablePair& peer);

  [[nodiscard]] ReliablePair* find_peer() const;
  // These are false if they have failed the request.
  [[nodiscard]] bool check_local(Request& request);
  [[nodiscard]] bool check_remote(Request& request, ReliablePair& peer);

  Stage transmitting_;
  Stage retiring_;
  std::size_t transmitted_ = 0;  ///< How many of `requests` have passed the first stage.
  bool has_heard_peer_ = false;
};

}  // namespace model
