// One direction of a rail: it takes time to carry bytes, and holds none.
#pragma once

#include <deque>

#include "simulation/world.hpp"

namespace sim::speed {

struct Rail {
  double gigabits = 0;
  Clock::duration latency = 2us;  ///< One way.
  Clock::duration jitter = 1us;   ///< The most that is added to the latency.
  unsigned links = 1;
  double claimed_gigabits = 0;  ///< What its links' LinkInfo says.
  /// As by `tc tbf`: a burst passes at once, and the answers to reads share one queue with the frames.
  bool is_shaped = false;
  /// Its links name different devices, so the core cannot know that they share it.
  bool hides_sharing = false;
};

/// What arrives in order. The flows of a wire take turns, a few packets at a time.
struct Flow {
  struct Unit {
    std::size_t bytes_left;
    std::function<void()> arrival;
  };
  std::deque<Unit> units;
  Clock::time_point last_arrival;
};

class Wire {
 public:
  Wire(World& world, const Rail& rail) : world_(world), rail_(rail) {}

  void carry(Flow& flow, std::size_t bytes, std::function<void()> arrival) {
    if (flow.units.empty()) turns_.push_back(&flow);
    flow.units.push_back({bytes + header_bytes, std::move(arrival)});
    if (!is_busy_) start_turn();
  }

 private:
  static constexpr std::size_t header_bytes = 64;
  static constexpr std::size_t shaper_burst_bytes = 64 * kib;

  [[nodiscard]] Clock::duration time_for(std::size_t bytes) const {
    return Clock::duration(static_cast<Clock::rep>(8 * static_cast<double>(bytes) / rail_.gigabits));
  }

  /// A turn of one packet would be truer, but make the tests slow.
  [[nodiscard]] std::size_t turn_bytes() const {
    if (rail_.is_shaped) return kib;
    return rail_.gigabits < 200 ? 16 * kib : 64 * kib;
  }

  void start_turn() {
    is_busy_ = !turns_.empty();
    if (!is_busy_) return;
    const std::size_t bytes = std::min(turns_.front()->units.front().bytes_left, turn_bytes());
    const Clock::duration credit = rail_.is_shaped ? time_for(shaper_burst_bytes) : 0s;
    paid_until_ = std::max(paid_until_, world_.now() - credit) + time_for(bytes);
    world_.at(std::max(paid_until_, world_.now()), [this, bytes] { end_turn(bytes); });
  }

  void end_turn(std::size_t bytes) {
    Flow& flow = *turns_.front();
    turns_.pop_front();
    Flow::Unit& unit = flow.units.front();
    unit.bytes_left -= bytes;
    if (unit.bytes_left == 0) {
      const Clock::duration jitter(world_.below(static_cast<std::size_t>(rail_.jitter.count()) + 1));
      flow.last_arrival = std::max(flow.last_arrival, world_.now() + rail_.latency + jitter);
      world_.at(flow.last_arrival, std::move(unit.arrival));
      flow.units.pop_front();
    }
    if (!flow.units.empty()) turns_.push_back(&flow);
    start_turn();
  }

  World& world_;
  const Rail& rail_;
  std::deque<Flow*> turns_;
  bool is_busy_ = false;
  Clock::time_point paid_until_;
};

}  // namespace sim::speed
