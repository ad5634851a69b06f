// The receiving end of transfers. It cuts a message into pieces, asks for each, and says when it has them all.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "bulk/pieces.hpp"
#include "bulk/scheduler.hpp"
#include "bulk/transfers.hpp"

namespace bmi::core {

/// Ends a receive that is too short for its message.
[[gnu::cold]] void fail_too_short(Operations& operations, Op& receive, std::size_t size, const std::string& sender);

class BulkReceiver {
 public:
  BulkReceiver(Runtime& runtime, ChannelControl& channel, Transfers& transfers)
      : runtime_(runtime), channel_(channel), transfers_(transfers) {}

  /// `receive` has met the peer's offer of `size` bytes.
  void accept(Op& receive, std::uint64_t transfer, std::uint64_t size);
  /// The same for the peer's put into `range` of `exposure`. `receive` ends up with take_ended_put().
  void accept_put(Op& receive, std::uint64_t transfer, Op& exposure, Range range);
  [[nodiscard]] Op* take_ended_put();
  /// A get needs no offer: each of its asks carries the token.
  void start_get(Op& get);
  [[nodiscard]] bool is_receiving(std::uint64_t transfer) const { return by_transfer_.contains(transfer); }
  /// Ends `receive` with `why` once no piece can touch its memory, unless it is whole by then.
  void abandon(Op& receive, Error why);

  void on_withdraw(std::uint64_t transfer);
  /// False if the peer has broken the protocol.
  [[nodiscard]] static bool on_part(LinkPieces& pieces, const wire::Part& part, ConstBytes rest);

  /// A put that the peer has given up may still land. All waits for it, or it could overwrite a later one.
  [[nodiscard]] bool has_more_to_ask() const { return !asking_.empty() && abandoned_puts_ == 0; }
  /// Only while has_more_to_ask().
  [[nodiscard]] Demand demand() const;
  /// Asks for the next piece of the oldest transfer, of at most `bytes`.
  void ask(LinkPieces& pieces, std::size_t bytes);
  /// Ends the pieces that are done.
  void advance(LinkPieces& pieces);
  /// Reads what the peer has exposed. It must follow advance() with no frame in between.
  static void start_reads(LinkPieces& pieces);
  /// The link's transport is closed. What it held is asked for again.
  void on_link_lost(LinkPieces& pieces);
  void on_channel_ended() {
    by_transfer_.clear();
    unasked_bytes_ = 0;
    abandoned_puts_ = 0;
  }

  void trim();
  void check_invariants() const;

 private:
  void start(Op& receive, std::uint64_t size);
  void ask_again(Op& receive, Range range);
  void retire(LinkPieces& pieces, AskedPiece& piece);
  /// Completes `receive` if it is whole or abandoned, and no piece is left.
  void settle(Op& receive);
  void finish(std::uint64_t transfer, wire::Outcome outcome);
  [[nodiscard]] Error withdrawn() const;

  Runtime& runtime_;
  ChannelControl& channel_;
  Transfers& transfers_;
  OpQueue asking_;                   ///< Transfers with bytes not yet asked for, oldest first.
  std::uint64_t unasked_bytes_ = 0;  ///< Of all of those.
  boost::unordered_flat_map<std::uint64_t, Op*> by_transfer_;  ///< By the peer's id, so it holds no get.
  OpQueue ended_puts_;
  std::size_t abandoned_puts_ = 0;  ///< That have not ended.
};

}  // namespace bmi::core
