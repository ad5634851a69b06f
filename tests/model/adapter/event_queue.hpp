// Events that wait for the program, behind a descriptor that is readable for as long as there are any.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <base/descriptor.hpp>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

namespace model {

template <class Event>
class EventQueue {
 public:
  /// Negative, with errno set, if the process has no descriptor left.
  [[nodiscard]] int descriptor() const { return signal_.get(); }

  void push(Event event) {
    events_.push_back(std::move(event));
    eventfd_write(descriptor(), 1);
  }

  /// Waits, without the model's `lock`, unless the program has made the descriptor non-blocking.
  [[nodiscard]] std::optional<Event> take(std::unique_lock<std::mutex>& lock) {
    while (events_.empty()) {
      if ((fcntl(descriptor(), F_GETFL) & O_NONBLOCK) != 0) return std::nullopt;
      pollfd readable{descriptor(), POLLIN, 0};
      lock.unlock();
      poll(&readable, 1, -1);
      lock.lock();
    }
    Event event = std::move(events_.front());
    events_.pop_front();
    lower_if_empty();
    return event;
  }

  template <class Predicate>
  void erase_if(Predicate is_obsolete) {
    if (std::erase_if(events_, is_obsolete) > 0) lower_if_empty();
  }

  /// Keeps their order.
  template <class Predicate>
  void move_if(Predicate moves, EventQueue& to) {
    if (events_.empty()) return;  // Lowering the descriptor twice would block.
    for (Event& event : std::exchange(events_, {})) {
      (moves(event) ? to : *this).push(std::move(event));
    }
    lower_if_empty();
  }

 private:
  void lower_if_empty() {
    eventfd_t count = 0;
    if (events_.empty()) eventfd_read(descriptor(), &count);
  }

  base::Descriptor signal_{eventfd(0, EFD_CLOEXEC)};
  std::deque<Event> events_;
};

}  // namespace model
