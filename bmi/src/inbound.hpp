// What one peer sends us: matching, eager delivery, and the receiving end of transfers.
#pragma once

#include "matcher.hpp"
#include "pieces.hpp"

namespace bmi::core {

class Inbound {
 public:
  explicit Inbound(Channel& channel) : channel_(channel) {}

  void post(Op& receive);
  /// Completes `receive` from a message that outlived the channel, if there is one.
  [[nodiscard]] bool try_leftover(Op& receive);
  void cancel(Op& receive, Error why);

  // Each returns false if the peer has broken the protocol.
  [[nodiscard]] bool on_eager(Tag tag, ConstBytes data);
  [[nodiscard]] bool on_offer(Tag tag, const wire::Offer& offer);
  [[nodiscard]] bool on_part(Link& link, wire::FrameKind kind, const wire::Part& part, ConstBytes rest);
  void on_withdraw(std::uint64_t transfer);

  /// Starts reads, and ends pieces that are done.
  void advance(Link& link);
  /// Asks for more pieces on the links that have room.
  void ask();
  /// The link's transport is closed.
  void on_link_lost(Link& link);
  /// Eager messages stay, for receives yet to be posted. So do offers, or a later message would take their place.
  void on_channel_ended() { transfers_.clear(); }

  void trim();

  Matcher matcher;

 private:
  [[gnu::noinline]] void meet(Op& receive, Early& message);
  [[gnu::noinline]] void hold(Tag tag, ConstBytes data);
  void deliver(Op& receive, ConstBytes data);
  [[gnu::noinline]] void fail_as_too_long(Op& receive, std::size_t size);
  void accept(Op& receive, std::uint64_t transfer, std::uint64_t size);
  void ask_piece(Op& receive, Link& link) const;
  void ask_again(Op& receive, Range range);
  void start_reads(Link& link, AskedPiece& piece);
  void retire(Link& link, AskedPiece& piece);
  void abandon(Op& receive, Error why);
  void settle(Op& receive);
  void finish(std::uint64_t transfer, wire::Outcome outcome);

  Channel& channel_;
  OpQueue asking_;  ///< Transfers with bytes not yet asked for, oldest first.
  boost::unordered_flat_map<std::uint64_t, std::variant<Early*, Op*>> transfers_;
};

}  // namespace bmi::core
