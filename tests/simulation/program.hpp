// The program on one simulated host: it posts what the scenario asks, and checks each completion.
#pragma once

#include "api/engine.hpp"
#include "simulation/ledger.hpp"
#include "simulation/network.hpp"

namespace sim {

class Program {
 public:
  struct Settings {
    std::chrono::milliseconds timeout{};
    bool listens = false;
    std::map<std::size_t, std::string> lookups;  ///< The addresses of the hosts that it dials.
    bool may_lose_peers = false;                 ///< Otherwise losing one is a violation.
  };

  Program(Network& network, Ledger& ledger, std::size_t host, Settings settings);

  void start();
  /// Ends the context with no goodbye.
  void crash(bool loses_power);
  void begin_close();
  void pause_for(Clock::duration time);
  /// It goes on polling meanwhile.
  void leave_arrivals_for(Clock::duration time) { takes_arrivals_from_ = world_.now() + time; }
  void poll();

  [[nodiscard]] bool is_running() const { return engine_ != nullptr; }
  /// Running, and neither paused nor closing.
  [[nodiscard]] bool can_act() const;
  [[nodiscard]] bool knows(std::size_t host) const { return peers_.contains(host); }
  [[nodiscard]] bool dials(std::size_t host) const { return settings_.lookups.contains(host); }

  /// These do nothing unless the program can act, and knows the other host.
  const Message* send(std::size_t to, bmi::Tag tag, std::size_t size, std::optional<Clock::duration> limit = {});
  void receive(std::size_t from, bmi::Tag tag, std::size_t room, std::optional<Clock::duration> limit = {});
  void cancel_one();
  void cancel_all();
  void release(std::size_t host);

  [[nodiscard]] std::size_t pending() const { return operations_.size(); }
  [[nodiscard]] std::size_t pending_receives(const Lane& lane) const;
  [[nodiscard]] std::size_t buffered_bytes() const { return engine_->counters().buffered_bytes; }
  [[nodiscard]] std::string describe_pending() const;
  /// Whether it has crashed, or has been told that a peer or a message was lost.
  [[nodiscard]] bool knows_of_loss() const { return knows_of_loss_; }
  /// Whether it has ever dropped a context or a peer, and with it what had reached it.
  [[nodiscard]] bool has_dropped() const { return has_dropped_; }

 private:
  struct Operation {
    Memory* memory;
    Lane lane;
    Message* message;  ///< Null for a receive.
    Ledger::Turn turn;
    Clock::time_point called_off_at;  ///< By cancel or deadline, in attentive time.
  };

  void look_up(std::size_t host);
  void post(bmi::core::Op::Kind kind, std::size_t host, Operation operation, std::optional<Clock::duration> limit);
  void cancel(bmi::OpId id);
  void on_completion(const bmi::Completion& completion);
  void on_arrival(const bmi::Arrival& arrival);
  void on_error(const bmi::Error& error);
  void collect();
  void stop();
  /// Stands still while the program is paused.
  [[nodiscard]] Clock::time_point attentive_now() const { return world_.now() - paused_for_; }

  World& world_;
  Ledger& ledger_;
  Host host_;
  Settings settings_;
  std::unique_ptr<bmi::core::Engine> engine_;
  std::uint64_t life_ = 0;
  std::uint64_t turns_ = 0;
  std::map<std::size_t, bmi::PeerId> peers_;
  std::map<bmi::OpId, Operation> operations_;
  Clock::time_point paused_until_;
  Clock::time_point takes_arrivals_from_;
  Clock::duration paused_for_{};
  bool knows_of_loss_ = false;
  bool has_dropped_ = false;
};

}  // namespace sim
