// What we send one peer: eager messages, offers, and the sending end of transfers.
#pragma once

#include "pieces.hpp"

namespace bmi::core {

class Outbound {
 public:
  explicit Outbound(Channel& channel) : channel_(channel) {}

  void post(Op& send);
  void cancel(Op& send, Error why);
  /// Stops waiting for the receiver's word on a cancelled send.
  void give_up(Op& send);

  /// Moves queued sends into the stream, as far as credits and room allow.
  void admit();
  [[nodiscard]] bool has_queued() const { return !queued_.empty() || !held_back_.empty(); }
  [[nodiscard]] bool has_waiting() const { return has_queued() || !leaving_.empty(); }
  /// Calls `visit(Op&)` for each send that is leaving or queued.
  template <class Visit>
  void for_each_waiting(Visit visit) {
    for (Op& send : leaving_) visit(send);
    for (Op& send : held_back_) visit(send);
    for (Op& send : queued_) visit(send);
  }
  /// Must come before such a send ends out of turn.
  void withdraw_from_line(Op& send);
  /// Completes the eager sends that have left.
  void complete_left();

  // Each returns false if the peer has broken the protocol.
  [[nodiscard]] bool on_finish(std::uint64_t transfer, wire::Outcome outcome);
  [[nodiscard]] bool on_ask(Link& link, const wire::Ask& ask, ConstBytes rest);
  [[nodiscard]] static bool on_released(Link& link, std::uint32_t id);

  /// Serves the pieces that were asked for, and ends those that are done.
  void advance(Link& link);
  /// The link's transport is closed.
  void on_link_lost(Link& link);

 private:
  [[nodiscard]] bool try_admit(Op& send);
  [[nodiscard, gnu::noinline]] bool try_offer(Op& send);
  [[nodiscard]] Op* find_offered(std::uint64_t transfer) const;
  void serve(Link& link, ServedPiece& piece);
  [[nodiscard]] bool serve_copy(Link& link, ServedPiece& piece);
  void serve_run(Link& link, ServedPiece& piece);
  void let_go(ServedPiece& piece);
  void settle(Op& send);

  Channel& channel_;
  OpQueue queued_;
  OpQueue held_back_;  ///< Unexpected sends without credit, which others may pass.
  OpFifo leaving_;
};

}  // namespace bmi::core
