// The receiving end of transfers. It cuts a message into pieces, asks for each, and says when it has them all.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "bulk/pieces.hpp"
#include "bulk/scheduler.hpp"
#include "bulk/transfers.hpp"

namespace bmi::core {

/// The error of a receive that is too short for its message.
[[nodiscard, gnu::cold]] Error too_long_for(const Op& receive, std::size_t size, const std::string& sender);

class BulkReceiver {
 public:
  BulkReceiver(Runtime& runtime, ChannelControl& channel, Transfers& transfers)
      : runtime_(runtime), channel_(channel), transfers_(transfers) {}

  /// `receive` has met the peer's offer of `size` bytes.
  void accept(Op& receive, std::uint64_t transfer, std::uint64_t size);
  [[nodiscard]] bool is_receiving(std::uint64_t transfer) const { return by_transfer_.contains(transfer); }
  /// Ends `receive` with `why` once no piece can touch its memory, unless it is whole by then.
  void abandon(Op& receive, Error why);

  void on_withdraw(std::uint64_t transfer);
  /// False if the peer has broken the protocol.
  [[nodiscard]] static bool on_part(LinkPieces& pieces, const wire::Part& part, ConstBytes rest);

  [[nodiscard]] bool has_more_to_ask() const { return !asking_.empty(); }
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
  }

  void trim();
  void check_invariants() const;

 private:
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
  boost::unordered_flat_map<std::uint64_t, Op*> by_transfer_;
};

}  // namespace bmi::core
