// Takes the caller's sends and puts into one channel's stream: a small message whole, and the rest as offers.
#pragma once

#include "bulk/bulk_sender.hpp"
#include "channel/link_set.hpp"
#include "stream/credits.hpp"
#include "stream/stream.hpp"

namespace bmi::core {

class Sender {
 public:
  Sender(Operations& operations, Stream& stream, Credits& credits, const LinkSet& links, BulkSender& bulk)
      : operations_(operations), stream_(stream), credits_(credits), links_(links), bulk_(bulk) {}

  /// Puts `send` in the stream, or queues it for credit and room. Sends nothing yet.
  void post(Op& send);
  /// `send` is the last message in the stream. It completes once it has left.
  void add_leaving(Op& send) {
    send.state = Op::State::leaving;
    send.stream_end = stream_.end();
    leaving_.push_back(send);
  }
  /// Admits queued sends and sends the stream, for as long as the carrier takes it.
  void transmit();
  /// Completes the eager sends that have left.
  void complete_left() {
    const std::uint64_t left = stream_.left();
    Op* send = leaving_.front();
    while (send != nullptr && send->stream_end <= left) operations_.complete_unqueued(*std::exchange(send, send->next));
    leaving_.skip_to(send);
  }

  /// `send` is queued or leaving.
  void cancel(Op& send, Error why);
  /// Must come before a send ends out of turn.
  void remove(Op& send);

  [[nodiscard]] bool has_queued() const { return !queued_.empty() || !held_back_.empty(); }
  [[nodiscard]] bool has_waiting() const { return has_queued() || !leaving_.empty(); }
  /// Calls `visit(Op&)` for each send that is leaving or queued.
  template <class Visit>
  void for_each_waiting(Visit visit) {
    for (Op* send = leaving_.front(); send != nullptr; send = send->next) visit(*send);
    for (Op& send : held_back_) visit(send);
    for (Op& send : queued_) visit(send);
  }

  void check_invariants() const;

 private:
  [[nodiscard]] bool can_admit() const { return links_.carrier() != nullptr && stream_.has_room(); }
  /// False if it must wait for credit or room.
  [[nodiscard]] bool try_admit(Op& send);
  [[nodiscard]] bool try_offer(Op& send);
  [[nodiscard]] bool try_put(Op& put);
  void admit_queued();

  Operations& operations_;
  Stream& stream_;
  Credits& credits_;
  const LinkSet& links_;
  BulkSender& bulk_;
  OpQueue queued_;
  OpQueue held_back_;  ///< Unexpected sends without credit, which others may pass.
  OpFifo leaving_;
};

}  // namespace bmi::core
