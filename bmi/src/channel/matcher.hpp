// Pairs one peer's messages with receives: by tag, and in order.
#pragma once

#include "channel/discards.hpp"
#include "channel/tag_queues.hpp"
#include "runtime/operations.hpp"

namespace bmi::core {

/// A message that arrived before its receive.
struct UnmatchedMessage {
  Hook queue;
  Tag tag{};
  std::vector<std::byte> data;            ///< Of an eager message.
  std::optional<std::uint64_t> transfer;  ///< Of an offer.
  std::uint64_t size = 0;
  bool inherited = false;  ///< From an earlier channel: it holds no credit, and an offer is void.
};

class Matcher {
 public:
  Matcher() = default;
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  // ---- Receives that wait for a message ----

  /// Only if first_unmatched() has nothing for its tag.
  void post(Op& receive) {
    // A receive that is not plain is never predicted, so its message meets take_discard() first.
    if (!discards_.empty() && discards_.has(receive.tag)) receive.plain = false;
    posted_.push(receive);
  }
  /// Whether it holds no message and no discard.
  [[nodiscard]] bool is_clear() const { return is_clear_; }
  /// As post(), while is_clear().
  void post_clear(Op& receive) { posted_.push(receive); }
  void unpost(Op& receive) { posted_.erase(receive); }
  [[nodiscard]] Op* take_receive(Tag tag) {
    Op* const receive = posted_.front(tag);
    if (receive != nullptr) posted_.erase(*receive);
    return receive;
  }
  /// As TagQueues::predict() and pop_predicted().
  [[nodiscard]] Op* predict_receive(Tag tag) { return posted_.predict(tag); }
  void take_predicted() { posted_.pop_predicted(); }
  [[nodiscard]] bool has_posted() const { return !posted_.empty(); }
  template <class Visit>
  void for_each_posted(Visit visit) {
    posted_.for_each(visit);
  }

  // ---- Messages that wait for a receive ----

  /// Holds a copy of `data`, which is empty for an offer. Only if take_receive() has nothing for `tag`.
  UnmatchedMessage& hold(Tag tag, ConstBytes data);
  [[nodiscard]] UnmatchedMessage* first_unmatched(Tag tag) { return unmatched_.front(tag); }
  void drop(UnmatchedMessage& message);
  /// Takes over the messages of `older`, ahead of its own.
  void inherit(Matcher& older);
  template <class Visit>
  void for_each_unmatched(Visit visit) const {
    unmatched_.for_each(visit);
  }

  [[nodiscard]] bool has_unmatched() const { return held_count_ > 0; }
  [[nodiscard]] std::size_t held_bytes() const { return held_bytes_; }
  /// With what it takes to hold them.
  [[nodiscard]] std::size_t footprint_bytes() const { return held_bytes_ + held_count_ * sizeof(UnmatchedMessage); }

  // ---- Messages that nobody wants ----

  /// Only if first_unmatched() has nothing for `tag`.
  void add_discard(Tag tag);
  /// Whether a message with `tag`, which has just come, is to be dropped.
  [[nodiscard]] bool take_discard(Tag tag) { return !discards_.empty() && take_any_discard(tag); }
  [[nodiscard]] const Discards& discards() const { return discards_; }
  Discards take_discards();

  /// Frees what is empty or spare.
  void trim();
  void check_invariants() const;

 private:
  std::unique_ptr<UnmatchedMessage> take_spare();
  [[nodiscard, gnu::noinline]] bool take_any_discard(Tag tag);
  void note_change() { is_clear_ = held_count_ == 0 && discards_.empty(); }

  TagQueues<Op> posted_;
  TagQueues<UnmatchedMessage> unmatched_;  ///< Owns them.
  std::size_t held_bytes_ = 0;
  std::size_t held_count_ = 0;
  bool is_clear_ = true;
  Discards discards_;
  List<UnmatchedMessage, &UnmatchedMessage::queue> spare_;  ///< Owns them. They keep a steady stream from allocating.
  std::size_t spare_bytes_ = 0;
};

}  // namespace bmi::core
