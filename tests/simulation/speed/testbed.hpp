// Two programs on the real core, of which one sends to the other, and a stopwatch in simulated time.
#pragma once

#include <optional>

#include "simulation/speed/network.hpp"

namespace bmi::core {
class Engine;
}

namespace sim::speed {

/// How the bulk data moves: the listener reads what the dialler sends, and writes what it sends itself.
enum class Verb { read, write };

class Testbed {
 public:
  /// Dials the first rail. The others join once 1 MiB has been sent.
  Testbed(std::vector<Rail> rails, Verb verb);
  Testbed(const Testbed&) = delete;
  Testbed& operator=(const Testbed&) = delete;
  ~Testbed();

  /// Sends one message of `bytes`, and waits until every link is up.
  void join_rails(std::size_t bytes = mib);
  void idle(Clock::duration time);

  /// From the post of a lone message until its receive completes.
  Clock::duration send(std::size_t bytes);
  /// Sends `total_bytes` in messages, `depth` at a time, and returns the Gbit/s from the first post to the last
  /// receive.
  double stream(std::size_t message_bytes, std::size_t depth, std::size_t total_bytes);
  /// The longest that a small message took during the last stream.
  [[nodiscard]] Clock::duration longest_small_message() const { return longest_small_message_; }

  void set_speed(std::size_t rail, double gigabits) { network_.rails[rail].gigabits = gigabits; }
  /// The time between two polls is drawn from half to one and a half times these.
  void set_polling(Clock::duration sender, Clock::duration receiver);
  /// After `delay`, the receiver does not poll for `time`.
  void stall_receiver(Clock::duration delay, Clock::duration time);

 private:
  struct Program {
    Program(Network& network, Side own_side);

    Side side;
    Host host;
    std::unique_ptr<bmi::core::Engine> engine;
    bmi::PeerId peer{};
    Clock::duration poll_interval = 1us;
    Clock::time_point stalled_until;
    Clock::time_point polled_at;
    bool has_work = false;
    std::optional<Clock::time_point> next_poll;
    std::size_t posted = 0;  ///< Large messages, as is `completed`.
    std::size_t completed = 0;
  };

  Program& sender() { return programs_[verb_ == Verb::read ? dialler : listener]; }
  Program& receiver() { return programs_[verb_ == Verb::read ? listener : dialler]; }

  Clock::duration exchange(std::size_t message_bytes, std::size_t depth, std::size_t count);
  void post(Program& program, bmi::Tag tag, std::size_t bytes);
  void poll(Program& program);
  /// Moves on to the next event, and lets the programs poll whose time has come.
  void step();

  World world_{1, false};
  Network network_;
  Verb verb_;
  std::deque<Program> programs_;
  std::optional<Clock::time_point> small_message_sent_at_;
  Clock::duration longest_small_message_{};
};

}  // namespace sim::speed
