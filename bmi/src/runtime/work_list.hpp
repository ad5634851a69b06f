// Objects that have asked for a turn in the pump.
#pragma once

#include "util/containers.hpp"

namespace bmi::core {

/// Raised while any work list may hold something, so that an idle pump costs one test.
class WorkFlag {
 public:
  [[nodiscard]] bool is_raised() const { return raised_; }
  void raise() { raised_ = true; }
  void lower() { raised_ = false; }

 private:
  bool raised_ = false;
};

/// The base of an object that can wait in a WorkList.
using WorkHook = TaggedHook<WorkFlag>;

template <class T>
class WorkList {
 public:
  explicit WorkList(WorkFlag& flag) : flag_(flag) {}

  /// Does nothing if `item` is waiting already.
  void add(T& item) {
    if (item.WorkHook::is_linked()) return;
    waiting_.push_back(item);
    flag_.raise();
  }

  /// The one that has waited longest, or null.
  [[nodiscard]] T* take() {
    if (waiting_.empty()) return nullptr;
    T& item = waiting_.front();
    waiting_.pop_front();
    return &item;
  }

 private:
  WorkFlag& flag_;
  TaggedList<T, WorkFlag> waiting_;
};

}  // namespace bmi::core
