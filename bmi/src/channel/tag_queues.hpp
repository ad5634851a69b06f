// A queue of items for each tag, in constant time on average.
//
// Messages mostly meet their receives in the order of posting. So new items wait in one list, whose
// head is tried first. An item is hashed by its tag only once a search has had to pass over it.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "util/containers.hpp"

namespace bmi::core {

/// T has a Hook `queue` and a Tag `tag`.
template <class T>
class TagQueues {
 public:
  void push(T& item) { recent_.push_back(item); }

  /// The oldest item of all, if it has `tag` and is found without a search. Otherwise null.
  [[nodiscard]] T* predict(Tag tag) {
    if (!passed_.empty() || recent_.empty()) return nullptr;
    T& oldest = recent_.front();
    return oldest.tag == tag ? &oldest : nullptr;
  }
  /// Takes out what predict() gave.
  void pop_predicted() { recent_.pop_front(); }

  /// The oldest item with `tag`, or null. If it throws std::bad_alloc, no item is lost or out of order.
  [[nodiscard]] T* front(Tag tag) {
    const auto known = passed_.empty() ? passed_.end() : passed_.find(tag);
    if (known != passed_.end()) return &known->second.front();
    while (!recent_.empty()) {
      T& item = recent_.front();
      if (item.tag == tag) return &item;
      pass(item);
    }
    return nullptr;
  }

  /// predict() will give none of the items that are here now.
  void pass_all() {
    while (!recent_.empty()) pass(recent_.front());
  }

  void erase(T& item) {
    item.queue.unlink();
    if (passed_.empty()) return;
    const auto queue = passed_.find(item.tag);
    if (queue != passed_.end() && queue->second.empty()) passed_.erase(queue);
  }

  [[nodiscard]] bool empty() const { return recent_.empty() && passed_.empty(); }

  /// Oldest first, within each tag.
  template <class Visit>
  void for_each(Visit visit) {
    for (auto& entry : passed_) std::ranges::for_each(entry.second, visit);
    std::ranges::for_each(recent_, visit);
  }
  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& entry : passed_) std::ranges::for_each(entry.second, visit);
    std::ranges::for_each(recent_, visit);
  }

  /// Takes every item out, in the same order, and then passes it to `dispose`.
  template <class Dispose>
  void clear(Dispose dispose) {
    for (auto& entry : passed_) entry.second.clear_and_dispose(dispose);
    passed_ = Table();
    recent_.clear_and_dispose(dispose);
  }

  void trim() {
    if (passed_.empty()) passed_ = Table();
  }

 private:
  using Queue = List<T, &T::queue>;
  using Table = boost::unordered_flat_map<Tag, Queue>;

  void pass(T& oldest) {
    Queue& queue = passed_[oldest.tag];
    recent_.pop_front();
    queue.push_back(oldest);
  }

  Queue recent_;
  Table passed_;  ///< Holds no empty queue. Each of its items is older than all of `recent_`.
};

}  // namespace bmi::core
