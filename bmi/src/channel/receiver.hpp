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

  void post(Op& receive);
  /// As post(), while the matcher is_clear().
  void post_clear(Op& receive) {
    receive.state = Op::State::posted;
    matcher_.post_clear(receive);
  }
  /// Drops the oldest message that is held for `tag`. False if there is none.
  [[nodiscard]] bool try_discard_held(Tag tag);
  /// Has the next message that finds no receive told to the channel.
  void watch() { is_watched_ = true; }
  /// Completes `op` if it is a receive, and a message for it has outlived the channel.
  [[nodiscard]] bool try_leftover(Op& op);
  /// Takes over the unreceived messages of an earlier channel to the same peer.
  void inherit(Receiver& older);

  /// The oldest receive of all, if it is for a message of `tag`, has room for `size`, and no credit would fall due.
  [[nodiscard]] Op* predict(Tag tag, std::size_t size) {
    Op* const receive = matcher_.predict_receive(tag);
    if (receive == nullptr || !receive->plain || size > receive->memory.size()) return nullptr;
    return credits_.eager.is_routine(cost_of(size)) ? receive : nullptr;
  }
  /// As on_eager(), for the receive that predict() has just given.
  void deliver_predicted(Op& receive, ConstBytes data) {
    credits_.eager.charge_and_free(cost_of(data.size()));
    matcher_.take_predicted();
    receive.size = data.size();
    operations_.complete_plain(receive);
    base::copy_bytes(receive.memory.start(), data);
  }

  // Each returns false if the peer has broken the protocol.
  [[nodiscard]] bool on_eager(Tag tag, ConstBytes data);
  [[nodiscard]] bool on_offer(Tag tag, const wire::Offer& offer);
  void on_withdraw(std::uint64_t transfer);
  [[nodiscard]] bool holds_offer(std::uint64_t transfer) const { return offers_.contains(transfer); }

  /// The oldest message to the echo tag, or null.
  [[nodiscard]] const UnmatchedMessage* first_echo_request();
  /// Eager messages stay, for receives yet to be posted. So do offers, or a later message would take their place.
  void on_channel_ended();

  [[nodiscard]] Matcher& matcher() { return matcher_; }
  [[nodiscard]] const Matcher& matcher() const { return matcher_; }
  void trim();
  void check_invariants() const;

 private:
  void deliver(Op& receive, ConstBytes data);
  void meet(Op& receive, UnmatchedMessage& message);
  UnmatchedMessage& hold(Tag tag, ConstBytes data);
  void free_eager_credit(const UnmatchedMessage& message);
  void free_offer_credit();
  void discard_offer(std::uint64_t transfer);

  Matcher matcher_;
  Operations& operations_;
  ChannelControl& channel_;
  Credits& credits_;
  BulkReceiver& bulk_;
  boost::unordered_flat_map<std::uint64_t, UnmatchedMessage*> offers_;  ///< Those that are held, by transfer.
  bool may_hold_echo_request_ = false;                                  ///< Spares each pump a search.
  bool is_watched_ = false;
};

}  // namespace bmi::core
