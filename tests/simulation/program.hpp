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
    std::size_t contexts = 1;                    ///< More make a group.
  };
  /// Is given null if the program ends first.
  using OnEnd = std::function<void(const bmi::Completion*)>;
  /// Names an operation.
  using Number = std::uint64_t;

  Program(Network& network, Ledger& ledger, std::size_t host, Settings settings);

  void start();
  /// Ends the context with no goodbye.
  void crash(bool loses_power);
  void begin_close();
  void pause_for(Clock::duration time);
  /// It goes on polling meanwhile.
  void leave_arrivals_for(Clock::duration time) { takes_arrivals_from_ = world_.now() + time; }
  void poll();

  [[nodiscard]] bool is_running() const { return !engines_.empty(); }
  /// Running, and neither paused nor closing.
  [[nodiscard]] bool can_act() const;
  [[nodiscard]] bool knows(std::size_t host) const { return peers_.contains(host); }
  [[nodiscard]] bool dials(std::size_t host) const { return settings_.lookups.contains(host); }

  /// These do nothing unless the program can act, and knows the other host.
  const Message* send(std::size_t to, bmi::Tag tag, std::size_t size, std::optional<Clock::duration> limit = {});
  void receive(std::size_t from, bmi::Tag tag, std::size_t room, std::optional<Clock::duration> limit = {});
  /// Drops the next message, if it has come.
  void discard_waiting(std::size_t from, bmi::Tag tag);
  std::optional<std::pair<Number, bmi::Token>> expose(std::size_t to, Memory& memory, bmi::Access access,
                                                      std::optional<Clock::duration> limit, OnEnd on_end);
  void end_exposure(Number exposure);
  /// `kind` is get or put.
  std::optional<Number> access(bmi::core::Op::Kind kind, std::size_t owner, const bmi::Token& token,
                               std::uint64_t offset, Memory& memory, std::optional<Clock::duration> limit,
                               OnEnd on_end);
  void cancel(Number operation);
  void cancel_one();
  void cancel_all();
  void release(std::size_t host);

  [[nodiscard]] std::size_t pending() const { return operations_.size(); }
  [[nodiscard]] std::size_t pending_receives(const Lane& lane) const;
  [[nodiscard]] std::size_t buffered_bytes() const;
  /// Whether the operation has reached a connection, and has been neither called off nor ended.
  [[nodiscard]] bool is_in_force(Number operation) const;
  /// How many more peers the fullest context has than the emptiest.
  [[nodiscard]] std::size_t imbalance() const;
  [[nodiscard]] std::string describe_pending() const;
  /// Whether it has crashed, or has been told that a peer or a message was lost.
  [[nodiscard]] bool knows_of_loss() const { return knows_of_loss_; }
  /// Whether it has ever dropped a context or a peer, and with it what had reached it.
  [[nodiscard]] bool has_dropped() const { return has_dropped_; }

 private:
  using Engine = bmi::core::Engine;
  struct Peer {
    Engine* engine = nullptr;
    bmi::PeerId id{};
  };
  struct Operation {
    Memory* memory;
    Lane lane;
    Message* message;  ///< Only for a send.
    OnEnd on_end;      ///< Only for a get, a put or an exposure.
    Engine* engine;
    bmi::OpId id;
    Ledger::Turn turn;
    Clock::time_point called_off_at;  ///< By cancel or deadline, in attentive time.
  };
  using Post = std::function<bmi::Result<bmi::OpId>(Engine&, bmi::PeerId, const bmi::PostOptions&)>;

  void look_up(std::size_t host);
  void post_message(bmi::core::Op::Kind kind, std::size_t host, Operation operation,
                    std::optional<Clock::duration> limit);
  std::optional<Number> post(std::string_view what, std::size_t host, Operation operation,
                             std::optional<Clock::duration> limit, const Post& call);
  void call_off(Operation& operation);
  void on_completion(const bmi::Completion& completion);
  void on_arrival(Engine& engine, const bmi::Arrival& arrival);
  void on_error(const bmi::Error& error);
  void collect(Engine& engine);
  void stop();
  /// Tells `engine` from the program's other contexts, past and present.
  [[nodiscard]] std::uint64_t life_of(const Engine& engine) const;
  /// Stands still while the program is paused.
  [[nodiscard]] Clock::time_point attentive_now() const { return world_.now() - paused_for_; }

  World& world_;
  Ledger& ledger_;
  Host host_;
  Settings settings_;
  std::vector<std::unique_ptr<Engine>> engines_;
  std::uint64_t life_ = 0;
  std::uint64_t turns_ = 0;
  std::map<std::size_t, Peer> peers_;
  std::map<Number, Operation> operations_;
  Clock::time_point paused_until_;
  Clock::time_point takes_arrivals_from_;
  Clock::duration paused_for_{};
  bool knows_of_loss_ = false;
  bool has_dropped_ = false;
};

}  // namespace sim
