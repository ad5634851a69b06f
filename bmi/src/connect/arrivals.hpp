// Unexpected messages and departures, from when they come until the caller takes them.
#pragma once

#include <deque>

#include "channel/channel.hpp"

namespace bmi::core {

class Arrivals {
 public:
  void add_message(Channel& channel, PeerId peer, Tag tag, ConstBytes data) {
    queue_.push_back({{peer, tag, {data.begin(), data.end()}}, channel.weak_from_this()});
    has_news_ = true;
  }

  void add_departure(PeerId peer, const Error& why) {
    queue_.push_back({{.peer = peer, .departure = why}, {}});
    has_news_ = true;
  }

  [[nodiscard]] std::optional<Arrival> take() {
    if (queue_.empty()) return std::nullopt;
    Queued next = std::move(queue_.front());
    queue_.pop_front();
    if (const auto channel = next.channel.lock()) channel->on_arrival_taken(next.arrival.data.size());
    return std::move(next.arrival);
  }

  /// Whether any has come since clear_news().
  [[nodiscard]] bool has_news() const { return has_news_; }
  /// For what is no arrival, but must end a wait as one does.
  void raise_news() { has_news_ = true; }
  void clear_news() { has_news_ = false; }

  [[nodiscard]] std::size_t held_bytes() const {
    std::size_t bytes = 0;
    for (const Queued& queued : queue_) bytes += queued.arrival.data.size();
    return bytes;
  }

 private:
  struct Queued {
    Arrival arrival;
    std::weak_ptr<Channel> channel;  ///< Gets its credit back.
  };

  bool has_news_ = false;
  std::deque<Queued> queue_;
};

}  // namespace bmi::core
