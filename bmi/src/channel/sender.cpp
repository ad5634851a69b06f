#include "channel/sender.hpp"

#include <base/check.hpp>

namespace bmi::core {

void Sender::post(Op& send) {
  send.size = send.memory.size();
  send.state = Op::State::queued;
  if (!has_queued() && try_admit(send)) return;
  queued_.push_back(send);
}

bool Sender::try_admit(Op& send) {
  if (!can_admit()) return false;
  const std::uint32_t cost = cost_of(send.size);
  if (send.kind == Op::Kind::unexpected) {
    if (!credits_.unexpected.covers(cost)) return false;
    stream_.append_message(wire::RecordKind::unexpected, send.tag, send.memory);
    credits_.unexpected.spend(cost);
  } else if (send.kind == Op::Kind::put) {
    return try_put(send);
  } else if (send.size <= links_.eager_bytes() && credits_.eager.covers(cost)) {
    stream_.append_message(wire::RecordKind::eager, send.tag, send.memory);
    credits_.eager.spend(cost);
  } else {
    return try_offer(send);
  }
  send.queue.unlink();
  add_leaving(send);
  return true;
}

bool Sender::try_offer(Op& send) {
  if (!credits_.offers.covers(1)) return false;
  const wire::Offer offer = BulkSender::offer_for(send);
  stream_.append(wire::RecordKind::offer, static_cast<std::uint64_t>(send.tag), wire::bytes_of(offer));
  credits_.offers.spend(1);
  bulk_.on_offered(send);
  return true;
}

bool Sender::try_put(Op& put) {
  if (!credits_.puts.covers(1)) return false;
  const wire::Put record{put.one_sided.exposure, put.one_sided.key, put.one_sided.offset, put.size};
  stream_.append(wire::RecordKind::put, BulkSender::offer_for(put).transfer, wire::bytes_of(record));
  credits_.puts.spend(1);
  bulk_.on_offered(put);
  return true;
}

void Sender::admit_queued() {
  while (!held_back_.empty()) {
    if (!try_admit(held_back_.front())) break;
  }
  while (!queued_.empty()) {
    Op& send = queued_.front();
    const bool unexpected = send.kind == Op::Kind::unexpected;
    const bool is_next = !unexpected || held_back_.empty();
    if (is_next && try_admit(send)) continue;
    if (!unexpected || !can_admit()) return;
    // The peer's program may be waiting for a later message before it takes its arrivals.
    send.queue.unlink();
    held_back_.push_back(send);
  }
}

void Sender::transmit() {
  for (;;) {
    admit_queued();
    if (stream_.unsent() == 0) return;
    stream_.transmit(*links_.carrier());
    if (stream_.unsent() > 0) return;
  }
}

void Sender::remove(Op& send) {
  if (send.state == Op::State::leaving) leaving_.erase(send);
}

void Sender::cancel(Op& send, Error why) {
  remove(send);
  if (send.state == Op::State::leaving) {
    operations_.complete(send);  // Its copy is past recall.
  } else {
    operations_.fail(send, std::move(why));
  }
}

void Sender::check_invariants() const {
  std::uint64_t end = stream_.left();
  for (const Op* send = leaving_.front(); send != nullptr; send = send->next) {
    BMI_CHECK(send->state == Op::State::leaving && end < send->stream_end && send->stream_end <= stream_.end());
    end = send->stream_end;
  }
  for (const Op& send : queued_) BMI_CHECK(send.state == Op::State::queued);
  for (const Op& send : held_back_) BMI_CHECK(send.state == Op::State::queued && send.kind == Op::Kind::unexpected);
}

}  // namespace bmi::core
