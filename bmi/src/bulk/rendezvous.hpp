// Moves one channel's large messages, gets and puts over its links. It keeps each link's pieces, hands frames to
// the two ends, and chooses the rail for each piece.
#pragma once

#include "bulk/bulk_receiver.hpp"
#include "bulk/bulk_sender.hpp"
#include "bulk/ties.hpp"

namespace bmi::core {

class Rendezvous {
 public:
  Rendezvous(Runtime& runtime, ChannelControl& channel, Credits& credits)
      : clock_(runtime.clock),
        transfers_(runtime, channel),
        receiver_(runtime, channel, transfers_),
        exposures_(runtime, channel, credits, transfers_, receiver_),
        sender_(runtime, channel, transfers_, exposures_) {}

  [[nodiscard]] Transfers& transfers() { return transfers_; }
  [[nodiscard]] const Transfers& transfers() const { return transfers_; }
  [[nodiscard]] BulkSender& sender() { return sender_; }
  [[nodiscard]] BulkReceiver& receiver() { return receiver_; }
  [[nodiscard]] Exposures& exposures() { return exposures_; }

  /// `op` is offered or receiving.
  void cancel(Op& op, Error why);
  /// Fails the links through which the peer could still reach `op`'s memory.
  void fail_links_holding(const Op& op);

  // ---- Links ----

  /// After this add_link() cannot fail.
  void make_room_for_link();
  void add_link(Link& link);
  /// The link's transport is closed. Returns whether it had pieces under way.
  bool remove_link(const Link& link);

  /// False if the peer has broken the protocol. The channel must be pumped after either.
  [[nodiscard]] bool on_frame(const Link& link, wire::FrameKind kind, ConstBytes frame);
  void on_done(const Link& link, method::RequestId request, bool whole);

  // ---- In the pump ----

  /// Ends the pieces that have landed, and asks for more on the links of `carrier`'s method but `avoided`.
  void advance_receives(const Link& carrier, const Link* avoided);
  /// Starts each link's reads, behind the frames that are ready, serves the peer's asks, and flushes it.
  void move_bytes();

  void trim();
  void check_invariants() const;

 private:
  [[nodiscard]] LinkPieces& pieces_of(const Link& link);
  /// Ends the pieces that have landed.
  void retire_landed();
  void move_bytes(LinkPieces& pieces);
  /// Asks for one piece on a link of `carrier`'s method. False if it is better to wait.
  [[nodiscard]] bool try_ask(const Link& carrier, const Link* avoided);

  RoundClock& clock_;
  Ties ties_;
  Transfers transfers_;
  BulkReceiver receiver_;
  Exposures exposures_;
  BulkSender sender_;
  std::vector<LinkPieces> links_;           ///< Those of a group lie together.
  std::shared_ptr<LinkGroup> spare_group_;  ///< From make_room_for_link(), for add_link().
};

}  // namespace bmi::core
