// The links of one context that are polled. The others have asked to be woken, so a crowd of them costs nothing.
#pragma once

#include <bit>
#include <vector>

#include "shm/ring.hpp"

namespace bmi::shm {

/// Each member names a word that is 0 while it has nothing to do. The words' addresses lie side by
/// side, so a quiet member costs a poll two loads.
template <class Link>
class PollSet {
 public:
  /// A link's place in the set.
  class Member {
   public:
    Member(PollSet& set, Link& link) : set_(set), link_(link) {
      set.entries_.reserve(std::bit_ceil(set.members_ + 1));  // So that add() cannot fail.
      ++set.members_;
    }
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member() {
      remove();
      --set_.members_;
    }

    [[nodiscard]] bool is_polled() const { return index_ != nowhere; }
    /// The link is polled once, at least.
    void add() {
      index_ = set_.entries_.size();
      set_.entries_.push_back({&set_.always_, &link_, this});
    }
    void remove() {
      if (!is_polled()) return;
      set_.entries_.back().member->index_ = index_;
      set_.entries_[index_] = set_.entries_.back();
      set_.entries_.pop_back();
      index_ = nowhere;
    }

    /// Only while is_polled().
    void poll_always() { set_.entries_[index_].word = &set_.always_; }

   private:
    static constexpr std::size_t nowhere = SIZE_MAX;

    PollSet& set_;
    Link& link_;
    std::size_t index_ = nowhere;
  };

  /// Calls `Link::poll(Word*&)` for each link whose word is not 0. That may name another word, or remove the link.
  /// Returns whether any returned true.
  bool poll() {
    Entry* const ready = find_ready(entries_.data() + entries_.size());
    return ready != nullptr && poll_from(ready);
  }

  /// Calls `visit(Link&)`, which may remove that link, for each while it returns true. Returns whether all did.
  template <class Visit>
  bool all_of(Visit visit) {
    for (std::size_t index = entries_.size(); index > 0; --index) {
      if (!visit(*entries_[index - 1].link)) return false;
    }
    return true;
  }

 private:
  struct Entry {
    Ring::Word* word;
    Link* link;
    Member* member;
  };

  /// The last before `end`, or null. Going backwards, a removal disturbs only entries that have had their turn.
  [[nodiscard]] Entry* find_ready(Entry* end) const {
    for (const Entry* const first = entries_.data(); end != first;) {
      --end;
      if (std::atomic_ref(*end->word).load(std::memory_order_relaxed) != 0) return end;
    }
    return nullptr;
  }

  /// Apart from poll(), so that a poll that finds nothing saves no registers.
  [[gnu::noinline, gnu::flatten]] bool poll_from(Entry* ready) {
    bool happened = false;
    do {
      happened |= ready->link->poll(ready->word);
      ready = find_ready(ready);
    } while (ready != nullptr);
    return happened;
  }

  std::vector<Entry> entries_;
  std::size_t members_ = 0;
  Ring::Word always_ = 1;
};

}  // namespace bmi::shm
