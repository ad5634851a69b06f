#include "channel/receiver.hpp"

#include <base/check.hpp>

namespace bmi::core {

void Receiver::post(Op& receive) {
  UnmatchedMessage* const message = matcher_.first_unmatched(receive.tag);
  if (message != nullptr) return meet(receive, *message);
  receive.state = Op::State::posted;
  matcher_.post(receive);
}

void Receiver::meet(Op& receive, UnmatchedMessage& message) {
  receive.queue.unlink();  // If it was parked.
  if (!message.transfer) {
    free_eager_credit(message);
    deliver(receive, message.data);
  } else if (message.inherited) {
    operations_.fail(
        receive, base::fail(Errc::peer_lost, "a message from {} was lost with its last connection", channel_.name()));
    receive.needed = message.size;
  } else {
    offers_.erase(*message.transfer);
    free_offer_credit();
    bulk_.accept(receive, *message.transfer, message.size);
  }
  matcher_.drop(message);
}

bool Receiver::try_leftover(Op& op) {
  if (op.kind != Op::Kind::receive) return false;
  UnmatchedMessage* const message = matcher_.first_unmatched(op.tag);
  if (message == nullptr || message->transfer) return false;
  meet(op, *message);
  return true;
}

bool Receiver::try_discard_held(Tag tag) {
  UnmatchedMessage* const message = matcher_.first_unmatched(tag);
  if (message == nullptr) return false;
  if (!message->transfer) {
    free_eager_credit(*message);
  } else if (!message->inherited) {
    discard_offer(*message->transfer);
    offers_.erase(*message->transfer);
  }
  matcher_.drop(*message);
  return true;
}

void Receiver::on_channel_ended() {
  offers_.clear();
  matcher_.take_discards();
}

void Receiver::inherit(Receiver& older) {
  older.offers_.clear();
  matcher_.inherit(older.matcher_);
  may_hold_echo_request_ = true;
}

// ---- Eager messages ----

bool Receiver::on_eager(Tag tag, ConstBytes data) {
  const std::uint32_t cost = cost_of(data.size());
  if (!credits_.eager.charge(cost)) return false;
  if (matcher_.take_discard(tag)) {
    credits_.eager.free(cost);
  } else if (Op* const receive = matcher_.take_receive(tag)) {
    credits_.eager.free(cost);
    deliver(*receive, data);
  } else {
    hold(tag, data);
  }
  if (credits_.eager.is_return_due()) channel_.mark_dirty();
  return true;
}

void Receiver::deliver(Op& receive, ConstBytes data) {
  if (data.size() > receive.memory.size()) return fail_too_short(operations_, receive, data.size(), channel_.name());
  receive.size = data.size();
  receive.memory.store(0, data);
  operations_.complete_unqueued(receive);
}

UnmatchedMessage& Receiver::hold(Tag tag, ConstBytes data) {
  if (tag == wire::echo_request) {
    may_hold_echo_request_ = true;
    channel_.mark_dirty();
  }
  if (is_watched_) {
    is_watched_ = false;
    channel_.on_watched_message();
  }
  return matcher_.hold(tag, data);
}

void Receiver::free_eager_credit(const UnmatchedMessage& message) {
  if (!message.inherited) credits_.eager.free(cost_of(message.size));
  if (credits_.eager.is_return_due()) channel_.mark_dirty();
}

const UnmatchedMessage* Receiver::first_echo_request() {
  if (!may_hold_echo_request_) return nullptr;
  const UnmatchedMessage* const request = matcher_.first_unmatched(wire::echo_request);
  may_hold_echo_request_ = request != nullptr;
  return request;
}

// ---- Offers ----

bool Receiver::on_offer(Tag tag, const wire::Offer& offer) {
  if (!credits_.offers.charge(1) || offer.size > max_message_bytes) return false;
  if (holds_offer(offer.transfer) || bulk_.is_receiving(offer.transfer)) return false;
  if (matcher_.take_discard(tag)) {
    discard_offer(offer.transfer);
  } else if (Op* const receive = matcher_.take_receive(tag)) {
    free_offer_credit();
    bulk_.accept(*receive, offer.transfer, offer.size);
  } else {
    UnmatchedMessage& held = hold(tag, {});
    held.transfer = offer.transfer;
    held.size = offer.size;
    offers_.emplace(offer.transfer, &held);
  }
  return true;
}

void Receiver::on_withdraw(std::uint64_t transfer) {
  const auto held = offers_.find(transfer);
  if (held == offers_.end()) return bulk_.on_withdraw(transfer);
  matcher_.drop(*held->second);
  offers_.erase(held);
  free_offer_credit();
}

void Receiver::discard_offer(std::uint64_t transfer) {
  channel_.send_record(wire::RecordKind::finish, transfer, wire::bytes_of(wire::Outcome::discarded));
  free_offer_credit();
}

void Receiver::free_offer_credit() {
  credits_.offers.free(1);
  if (credits_.offers.is_return_due()) channel_.mark_dirty();
}

void Receiver::trim() {
  matcher_.trim();
  if (offers_.empty()) offers_ = decltype(offers_)();
}

void Receiver::check_invariants() const {
  matcher_.check_invariants();
  // Credit that leaks would stall the peer for good, and credit that is freed twice would let it exceed our bound.
  std::size_t eager_cost = 0;
  std::size_t offer_count = 0;
  matcher_.for_each_unmatched([&](const UnmatchedMessage& message) {
    if (message.inherited) return;
    if (message.transfer) {
      ++offer_count;
    } else {
      eager_cost += cost_of(message.size);
    }
  });
  BMI_CHECK(eager_cost == credits_.eager.held());
  BMI_CHECK(offer_count == credits_.offers.held() && offer_count == offers_.size());
}

}  // namespace bmi::core
