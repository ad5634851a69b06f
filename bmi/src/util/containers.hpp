// Containers that never allocate. An object leaves a List, or Timers, when it is destroyed.
#pragma once

#include <bmi/types.hpp>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

namespace bmi::core {

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
using Hook = boost::intrusive::list_member_hook<AutoUnlink>;

template <class T, Hook T::* hook>
using List = boost::intrusive::list<T, boost::intrusive::member_hook<T, Hook, hook>,
                                    boost::intrusive::constant_time_size<false>>;

/// As Hook and List, for a hook that is a base class. Such a list can be named before its class is complete.
template <class Tag>
using TaggedHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>, AutoUnlink>;
template <class T, class Tag>
using TaggedList = boost::intrusive::list<T, boost::intrusive::base_hook<TaggedHook<Tag>>,
                                          boost::intrusive::constant_time_size<false>>;

/// First in, first out, at half the cost of a List. T has a `T* next`, and must be taken out before it ends.
template <class T>
class Fifo {
 public:
  Fifo() = default;
  Fifo(const Fifo&) = delete;
  Fifo& operator=(const Fifo&) = delete;

  /// Null if it is empty. The others follow through `next`.
  [[nodiscard]] T* front() const { return head_; }
  [[nodiscard]] bool empty() const { return head_ == nullptr; }

  void push_back(T& item) {
    item.next = nullptr;
    *tail_ = &item;
    tail_ = &item.next;
  }

  T& pop_front() {
    T& item = *head_;
    skip_to(item.next);
    return item;
  }

  /// Takes out all before `item`, or everything if that is null.
  void skip_to(T* item) {
    head_ = item;
    if (item == nullptr) tail_ = &head_;
  }

  /// Takes time in proportion to the item's place.
  void erase(T& item) {
    T** link = &head_;
    while (*link != &item) link = &(*link)->next;
    *link = item.next;
    if (item.next == nullptr) tail_ = link;
  }

 private:
  T* head_ = nullptr;
  T** tail_ = &head_;
};

inline constexpr Clock::time_point never = Clock::time_point::max();

struct Timer : boost::intrusive::set_base_hook<AutoUnlink> {
  Clock::time_point due;

  friend bool operator<(const Timer& a, const Timer& b) { return a.due < b.due; }
};

/// Objects of a class derived from Timer, earliest first.
template <class T>
class Timers {
 public:
  [[gnu::noinline]] void set(T& timer, Clock::time_point due) {
    timer.unlink();
    timer.due = due;
    if (due != never) timers_.insert(timer);
  }

  [[nodiscard]] bool empty() const { return timers_.empty(); }
  [[nodiscard]] Clock::time_point next() const { return timers_.empty() ? never : timers_.begin()->due; }

  [[nodiscard]] T* take_due(Clock::time_point now) {
    if (next() > now) return nullptr;
    Timer& timer = *timers_.begin();
    timer.unlink();
    return static_cast<T*>(&timer);
  }

 private:
  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
};

}  // namespace bmi::core
