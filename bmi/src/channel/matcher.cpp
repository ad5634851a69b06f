#include "channel/matcher.hpp"

#include <base/check.hpp>

namespace bmi::core {
namespace {

constexpr std::size_t max_spare_bytes = std::size_t{512} << 10U;

std::size_t footprint(const UnmatchedMessage& message) { return sizeof message + message.data.capacity(); }

}  // namespace

Matcher::~Matcher() {
  unmatched_.clear(std::default_delete<UnmatchedMessage>());
  spare_.clear_and_dispose(std::default_delete<UnmatchedMessage>());
}

std::unique_ptr<UnmatchedMessage> Matcher::take_spare() {
  if (spare_.empty()) return std::make_unique<UnmatchedMessage>();
  std::unique_ptr<UnmatchedMessage> message(&spare_.front());
  spare_.pop_front();
  spare_bytes_ -= footprint(*message);
  return message;
}

UnmatchedMessage& Matcher::hold(Tag tag, ConstBytes data) {
  std::unique_ptr<UnmatchedMessage> message = take_spare();
  // A small message must not sit in a large buffer, as only its size is charged to the peer.
  if (message->data.capacity() > data.size() + data.size() / 4 + 32) message->data = std::vector<std::byte>();
  message->data.assign(data.begin(), data.end());
  message->tag = tag;
  message->size = data.size();
  message->transfer.reset();
  message->inherited = false;
  unmatched_.push(*message);
  held_bytes_ += data.size();
  ++held_count_;
  is_clear_ = false;
  return *message.release();
}

void Matcher::drop(UnmatchedMessage& message) {
  unmatched_.erase(message);
  held_bytes_ -= message.data.size();
  --held_count_;
  note_change();
  std::unique_ptr<UnmatchedMessage> owner(&message);
  if (spare_bytes_ + footprint(message) > max_spare_bytes) return;
  spare_bytes_ += footprint(message);
  spare_.push_front(*owner.release());
}

void Matcher::inherit(Matcher& older) {
  List<UnmatchedMessage, &UnmatchedMessage::queue> all;
  older.unmatched_.clear([&](UnmatchedMessage* message) {
    message->inherited = true;
    all.push_back(*message);
  });
  unmatched_.clear([&](UnmatchedMessage* message) { all.push_back(*message); });
  held_bytes_ += std::exchange(older.held_bytes_, 0);
  held_count_ += std::exchange(older.held_count_, 0);
  note_change();
  older.note_change();
  all.clear_and_dispose([&](UnmatchedMessage* message) { unmatched_.push(*message); });
}

void Matcher::add_discard(Tag tag) {
  posted_.pass_all();  // One of them may have that tag, and must not be given the message on a prediction.
  discards_.add(tag);
  is_clear_ = false;
}

bool Matcher::take_any_discard(Tag tag) {
  if (!discards_.has(tag)) return false;
  discards_.remove(tag);
  note_change();
  return true;
}

Discards Matcher::take_discards() {
  Discards taken = std::exchange(discards_, {});
  note_change();
  return taken;
}

void Matcher::trim() {
  posted_.trim();
  unmatched_.trim();
  spare_.clear_and_dispose(std::default_delete<UnmatchedMessage>());
  spare_bytes_ = 0;
}

void Matcher::check_invariants() const {
  std::size_t bytes = 0;
  std::size_t count = 0;
  unmatched_.for_each([&](const UnmatchedMessage& message) {
    bytes += message.data.size();
    ++count;
  });
  BMI_CHECK(bytes == held_bytes_ && count == held_count_);
  BMI_CHECK(is_clear_ == (held_count_ == 0 && discards_.empty()));
  BMI_CHECK(spare_bytes_ <= max_spare_bytes);
  posted_.for_each([](const Op& receive) { BMI_CHECK(receive.state == Op::State::posted); });
}

}  // namespace bmi::core
