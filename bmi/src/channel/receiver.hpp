// Brings one peer's messages and the caller's receives together. It copies an eager message into
// place, and passes an offer on to the rendezvous.
#pragma once

#include "bulk/bulk_receiver.hpp"
#include "channel/matcher.hpp"
#include "stream/credits.hpp"

namespace bmi::core {

class Receiver {
 public:
  Receiver(Operations& operations, ChannelControl& channel, Credits& credits, BulkReceiver& bulk)
      : operations_(operations), channel_(channel), credits_(credits), bulk_(bulk) {}

  void post(Op& receive) {
    if (UnmatchedMessage* const message = matcher_.first_unmatched(receive.tag)) return meet(receive, *message);
    matcher_.post(receive);
    receive.state = Op::State::posted;
  }
  /// Completes `op` if it is a receive, and a message for it has outlived the channel.
  [[nodiscard]] bool try_leftover(Op& op);
  /// Takes over the unreceived messages of an earlier channel to the same peer.
  void inherit(Receiver& older);

  // Each returns false if the peer has broken the protocol.
  [[nodiscard]] bool on_eager(Tag tag, ConstBytes data) {
    const std::uint32_t cost = cost_of(data.size());
    if (!credits_.eager.charge(cost)) return false;
    if (Op* const receive = matcher_.take_receive(tag)) [[likely]] {
      credits_.eager.free(cost);
      deliver(*receive, data);
    } else {
      hold(tag, data);
    }
    if (credits_.eager.is_return_due()) channel_.mark_dirty();
    return true;
  }
  [[nodiscard]] bool on_offer(Tag tag, const wire::Offer& offer);
  void on_withdraw(std::uint64_t transfer);

  /// The oldest message to the echo tag, or null.
  [[nodiscard]] const UnmatchedMessage* first_echo_request();
  /// Eager messages stay, for receives yet to be posted. So do offers, or a later message would take their place.
  void on_channel_ended() { offers_.clear(); }

  [[nodiscard]] Matcher& matcher() { return matcher_; }
  [[nodiscard]] const Matcher& matcher() const { return matcher_; }
  void trim();
  void check_invariants() const;

 private:
  void deliver(Op& receive, ConstBytes data) {
    if (data.size() > receive.memory.size()) [[unlikely]] {
      return fail_as_too_long(receive, data.size());
    }
    receive.size = data.size();
    receive.memory.store(0, data);
    operations_.complete_unlinked(receive);
  }
  [[gnu::noinline]] void fail_as_too_long(Op& receive, std::size_t size);
  [[gnu::noinline]] void meet(Op& receive, UnmatchedMessage& message);
  [[gnu::noinline]] UnmatchedMessage& hold(Tag tag, ConstBytes data);
  void free_offer_credit();

  Matcher matcher_;
  Operations& operations_;
  ChannelControl& channel_;
  Credits& credits_;
  BulkReceiver& bulk_;
  boost::unordered_flat_map<std::uint64_t, UnmatchedMessage*> offers_;  ///< Those that are held, by transfer.
  bool may_hold_echo_request_ = false;                                  ///< Spares each pump a search.
};

}  // namespace bmi::core
