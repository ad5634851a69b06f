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
};

/// A line of T for each tag.
template <class T>
class Lines {
 public:
  using Line = List<T, &T::queue>;

  void push(T& item) {
    // Traffic tends to stay on one tag, whose line is kept out of the table.
    if (item.tag != hot_tag_ && hot_.empty() && (table_.empty() || !table_.contains(item.tag))) hot_tag_ = item.tag;
    (item.tag == hot_tag_ ? hot_ : table_[item.tag]).push_back(item);
  }

  [[nodiscard]] T* front(Tag tag) {
    if (tag == hot_tag_) return hot_.empty() ? nullptr : &hot_.front();
    if (table_.empty()) return nullptr;
    const auto line = table_.find(tag);
    return line == table_.end() ? nullptr : &line->second.front();
  }

  void erase(T& item) {
    item.queue.unlink();
    if (item.tag == hot_tag_) return;
    if (const auto line = table_.find(item.tag); line->second.empty()) table_.erase(line);
  }

  [[nodiscard]] bool empty() const { return hot_.empty() && table_.empty(); }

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

  Tag hot_tag_{};
  Line hot_;
  Table table_;
};

class Matcher {
 public:
  Matcher() = default;
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher() { early_.clear(std::default_delete<Early>()); }

  void post(Op& receive) { posted_.push(receive); }
  void unpost(Op& receive) { posted_.erase(receive); }
  [[nodiscard]] Op* take_receive(Tag tag) {
    Op* const receive = posted_.front(tag);
    if (receive != nullptr) posted_.erase(*receive);
    return receive;
  }

  void hold(std::unique_ptr<Early> message) {
    early_.push(*message);
    held_bytes_ += message.release()->data.size();
  }
  [[nodiscard]] Early* first_early(Tag tag) { return early_.front(tag); }
  std::unique_ptr<Early> take(Early& message) {
    early_.erase(message);
    held_bytes_ -= message.data.size();
    return std::unique_ptr<Early>(&message);
  }

  [[nodiscard]] bool has_early() const { return !early_.empty(); }
  [[nodiscard]] std::size_t held_bytes() const { return held_bytes_; }

  /// Frees tables that are empty.
  void trim() {
    posted_.trim();
    early_.trim();
  }

 private:
  Lines<Op> posted_;
  Lines<Early> early_;  ///< Owns them.
  std::size_t held_bytes_ = 0;
};

}  // namespace bmi::core
