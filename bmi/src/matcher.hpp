// Pairs one peer's messages with receives: by tag, in order, in constant time.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "operations.hpp"

namespace bmi::core {

/// A message that arrived before its receive.
struct Early {
  Hook queue;
  Tag tag{};
  std::vector<std::byte> data;            ///< Of an eager message.
  std::optional<std::uint64_t> transfer;  ///< Of an offer.
  std::uint64_t size = 0;
  bool inherited = false;  ///< From an earlier channel: it holds no credit, and an offer is void.
};

/// A line of T for each tag.
template <class T>
class Lines {
 public:
  using Line = List<T, &T::queue>;

  void push(T& item) {
    // Traffic tends to stay on one tag, whose line is kept out of the table.
    if (item.tag != hot_tag_ && hot_.empty() && table_.empty()) hot_tag_ = item.tag;
    (item.tag == hot_tag_ ? hot_ : line_for(item.tag)).push_back(item);
  }

  [[nodiscard]] T* front(Tag tag) {
    if (tag == hot_tag_) return hot_.empty() ? nullptr : &hot_.front();
    return table_.empty() ? nullptr : front_in_table(tag);
  }

  void erase(T& item) {
    item.queue.unlink();
    if (item.tag != hot_tag_) drop_if_empty(item.tag);
  }

  [[nodiscard]] bool empty() const { return hot_.empty() && table_.empty(); }

  template <class Visit>
  void for_each(Visit visit) {
    for (T& item : hot_) visit(item);
    for (auto& entry : table_) {
      for (T& item : entry.second) visit(item);
    }
  }

  template <class Dispose>
  void clear(Dispose dispose) {
    hot_.clear_and_dispose(dispose);
    for (auto& entry : table_) entry.second.clear_and_dispose(dispose);
    table_ = Table();
  }

  void trim() {
    if (table_.empty()) table_ = Table();
  }

 private:
  using Table = boost::unordered_flat_map<Tag, Line>;

  [[gnu::noinline]] Line& line_for(Tag tag) {
    if (!hot_.empty() || table_.contains(tag)) return table_[tag];
    hot_tag_ = tag;
    return hot_;
  }

  [[gnu::noinline]] T* front_in_table(Tag tag) {
    const auto line = table_.find(tag);
    return line == table_.end() ? nullptr : &line->second.front();
  }

  [[gnu::noinline]] void drop_if_empty(Tag tag) {
    if (const auto line = table_.find(tag); line->second.empty()) table_.erase(line);
  }

  Tag hot_tag_{};
  Line hot_;
  Table table_;
};

class Matcher {
 public:
  Matcher() = default;
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher() {
    early_.clear(std::default_delete<Early>());
    trim();
  }

  void post(Op& receive) { posted_.push(receive); }
  void unpost(Op& receive) { posted_.erase(receive); }
  [[nodiscard]] Op* take_receive(Tag tag) {
    Op* const receive = posted_.front(tag);
    if (receive != nullptr) posted_.erase(*receive);
    return receive;
  }

  [[nodiscard]] bool has_posted() const { return !posted_.empty(); }
  template <class Visit>
  void for_each_posted(Visit visit) {
    posted_.for_each(visit);
  }

  /// Holds a copy of `data`, which is empty for an offer.
  Early& hold(Tag tag, ConstBytes data) {
    std::unique_ptr<Early> message = take_spare();
    // A small message must not sit in a large buffer, as only its size is charged to the peer.
    if (message->data.capacity() > data.size() + data.size() / 4 + 32) message->data = std::vector<std::byte>();
    message->data.assign(data.begin(), data.end());
    message->tag = tag;
    message->size = data.size();
    message->transfer.reset();
    message->inherited = false;
    early_.push(*message);
    held_bytes_ += data.size();
    ++early_count_;
    return *message.release();
  }
  [[nodiscard]] Early* first_early(Tag tag) { return early_.front(tag); }
  void drop(Early& message) {
    early_.erase(message);
    held_bytes_ -= message.data.size();
    --early_count_;
    std::unique_ptr<Early> owner(&message);
    if (spare_bytes_ + footprint(message) > max_spare_bytes) return;
    spare_bytes_ += footprint(message);
    spare_.push_front(*owner.release());
  }

  /// Takes over the messages of `older`, ahead of its own.
  void inherit(Matcher& older) {
    List<Early, &Early::queue> all;
    older.early_.clear([&](Early* message) {
      message->inherited = true;
      all.push_back(*message);
    });
    early_.clear([&](Early* message) { all.push_back(*message); });
    held_bytes_ += std::exchange(older.held_bytes_, 0);
    early_count_ += std::exchange(older.early_count_, 0);
    all.clear_and_dispose([&](Early* message) { early_.push(*message); });
  }

  [[nodiscard]] bool has_early() const { return !early_.empty(); }
  [[nodiscard]] std::size_t held_bytes() const { return held_bytes_; }

  /// With what it takes to hold them.
  [[nodiscard]] std::size_t footprint_bytes() const { return held_bytes_ + early_count_ * sizeof(Early); }

  /// Frees what is empty or spare.
  void trim() {
    posted_.trim();
    early_.trim();
    while (!spare_.empty()) take_spare();
  }

 private:
  static constexpr std::size_t max_spare_bytes = std::size_t{512} << 10U;

  static std::size_t footprint(const Early& message) { return sizeof message + message.data.capacity(); }

  std::unique_ptr<Early> take_spare() {
    if (spare_.empty()) return std::make_unique<Early>();
    std::unique_ptr<Early> message(&spare_.front());
    spare_.pop_front();
    spare_bytes_ -= footprint(*message);
    return message;
  }

  Lines<Op> posted_;
  Lines<Early> early_;  ///< Owns them.
  std::size_t held_bytes_ = 0;
  std::size_t early_count_ = 0;
  List<Early, &Early::queue> spare_;  ///< Owns them. They keep a steady stream from allocating.
  std::size_t spare_bytes_ = 0;
};

}  // namespace bmi::core
