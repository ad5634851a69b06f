// The sending end of transfers. It serves the pieces that the receiver asks for, and waits for its last word.
#pragma once

#include "bulk/exposures.hpp"
#include "bulk/pieces.hpp"
#include "bulk/transfers.hpp"

namespace bmi::core {

class BulkSender {
 public:
  BulkSender(Runtime& runtime, ChannelControl& channel, Transfers& transfers, const Exposures& exposures)
      : runtime_(runtime), channel_(channel), transfers_(transfers), exposures_(exposures) {}

  /// The offer that announces `send`. An operation's id names its transfer.
  [[nodiscard]] static wire::Offer offer_for(const Op& send) {
    return {static_cast<std::uint64_t>(send.id), send.size};
  }
  /// That offer, or the record of a put, is now in the stream.
  void on_offered(Op& send);
  /// Withdraws the offer. The send may still succeed, if the receiver has all of it already.
  void cancel(Op& send, Error why);
  /// Stops waiting for the receiver's word on a cancelled send.
  void give_up(Op& send);

  // Each returns false if the peer has broken the protocol.
  [[nodiscard]] bool on_finish(std::uint64_t transfer, wire::Outcome outcome);
  [[nodiscard]] bool on_ask(LinkPieces& pieces, const wire::Ask& ask, ConstBytes rest);
  [[nodiscard]] bool on_get(LinkPieces& pieces, const wire::Get& get, ConstBytes rest);
  [[nodiscard]] static bool on_released(LinkPieces& pieces, std::uint32_t id);

  /// Serves the pieces that were asked for, and ends those that are done.
  void advance(LinkPieces& pieces);
  /// The link's transport is closed.
  void on_link_lost(LinkPieces& pieces);

 private:
  /// Null unless `transfer` is a send or a put of this channel that still takes requests.
  [[nodiscard]] Op* find_offered(std::uint64_t transfer) const;
  [[nodiscard]] Error failure_of(const Op& send, wire::Outcome outcome) const;
  void serve_all(LinkPieces& pieces);
  void serve(LinkPieces& pieces, ServedPiece& piece);
  /// Sends the next part in a data frame. False if the link has no room.
  [[nodiscard]] bool serve_copy(Link& link, ServedPiece& piece);
  /// Writes or exposes the next part, or marks it to be copied.
  void serve_run(LinkPieces& pieces, ServedPiece& piece);
  void detach(ServedPiece& piece);

  Runtime& runtime_;
  ChannelControl& channel_;
  Transfers& transfers_;
  const Exposures& exposures_;
};

}  // namespace bmi::core
