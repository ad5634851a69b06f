// The network's work on the calling side. It carries calls to servers, repeats those that a restart or a lost link cut
// short, and tells a slow server from a silent one. The caller of a lone call does that work, and a thread of its own
// does the rest, so callers may be away for any time without harm.
#pragma once

#include <bmi/context.hpp>
#include <deque>
#include <future>
#include <protocol/rules.hpp>
#include <thread>

#include "baton.hpp"
#include "transport.hpp"

namespace pfs::rpc {

/// Which servers have been silent for `timeout`, and still are, by the index of their routes. The threads of a group
/// share it, so that only one of them has to wait so long.
class LostServers {
 public:
  [[nodiscard]] bool has(std::size_t index) const { return is_lost_.at(index % is_lost_.size()); }
  void set(std::size_t index, bool is_lost) { is_lost_.at(index % is_lost_.size()) = is_lost; }

 private:
  /// A route is for a server of the roster, or one of the configuration.
  std::array<std::atomic<bool>, 2 * protocol::max_servers> is_lost_{};
};

class RpcClient final : public Transport, private Attended {
 public:
  /// `context` was opened with `network`. Borrows `lost`.
  RpcClient(bmi::Context context, const bmi::Options& network, bmi::LogLevel waits, LostServers& lost);
  ~RpcClient() override;

  void send(CallPtr call) override;
  void interrupt() override;
  std::vector<bmi::RailCounters> rails() override;
  /// Has the calls that are under way follow `route`, as a call with that route would.
  void reroute(RoutePtr route);
  [[nodiscard]] bmi::Result<bmi::Context> open_sibling(bmi::LogSink log) const {
    return context_.open_sibling(std::move(log));
  }

 private:
  /// Time as this thread has lived it. A stopped process must not wake to find its servers overdue.
  using Age = bmi::Clock::duration;
  using Calls = boost::intrusive::list<Call>;

  static constexpr std::size_t lanes = 3;

  struct Server {
    RoutePtr route;
    std::size_t dials = 0;  ///< Counts the changes of address, and so tells the present one.
    Age dialled_at{};
    std::optional<bmi::PeerId> peer;
    // Each lane has its own window, so that no request for a name waits behind those for data.
    std::array<Calls, lanes> queued;
    std::array<std::size_t, lanes> posted_in_lane{};
    Calls posted;
    bool is_ready = false;  ///< Whether it is in `ready_`.
    bool probing = false;
    bool is_mistaken = false;  ///< `peer` has led to another server, and is released once no call is posted to it.
    bool announced = false;
    Age heard_at{};  ///< Or when it was first needed since.
    Age resume_at{};
    std::optional<Age> lost_at;
    std::string last_trouble;

    [[nodiscard]] const std::string& address() const { return route->addresses[dials % route->addresses.size()]; }
    [[nodiscard]] bool is_idle() const { return posted.empty() && std::ranges::all_of(queued, &Calls::empty); }
    template <class Chosen>
    [[nodiscard]] bool has_any(const Chosen& is_chosen) const {
      const auto has_one = [&](const Calls& calls) { return std::ranges::any_of(calls, is_chosen); };
      return has_one(posted) || std::ranges::any_of(queued, has_one);
    }
  };

  void run();
  void attend(const Call& call, Duration limit) noexcept override;
  void post_mail() noexcept;
  void call_for_turn();
  void lay_down_baton(bool has_work);
  void turn(Duration limit);
  void advance_clock();
  void move_calls();
  template <class Step>
  void guarded(const Step& step);
  void take_mail();
  void accept(Call& call);
  void learn_of_loss(std::size_t index);
  void follow(const RoutePtr& route);
  void hang_up(Server& server);
  void try_next_address(Server& server);
  void renew_dial(Server& server, const Call& call);
  void mark_ready(std::size_t index);
  void post_queued(std::size_t index);
  void post(Call& call);
  Result<void> post_operations(Call& call, bmi::PeerId peer);
  void on_completion(const bmi::Completion& completion);
  void on_reply(Call& call, std::size_t size);
  void on_trouble(Call& call, const Error& error);
  void finish_if_drained(Call& call);
  void let_go(Calls& calls, Call& call);
  void settle(Call& call, Result<std::size_t> outcome);
  void cancel_operations(const Call& call);
  template <class Chosen>
  void fail_where(std::size_t index, const Chosen& is_chosen, const Error& error);
  void fail_overdue(std::size_t index);
  void watch_silence(std::size_t index);
  void probe(std::size_t index);
  void lose(std::size_t index, const Error& error);

  bmi::Context context_;
  std::chrono::milliseconds timeout_;
  bmi::LogSink log_;
  bmi::LogLevel waits_level_;
  LostServers& lost_;

  std::atomic<bool> interrupted_ = false;
  std::atomic<bool> is_baton_wanted_ = false;
  Baton baton_;
  std::mutex mutex_;
  Calls mail_;
  std::vector<RoutePtr> new_routes_;
  std::vector<std::promise<std::vector<bmi::RailCounters>>> rail_queries_;
  bool closing_ = false;

  // These need the baton, as the context does.
  std::deque<Server> servers_;      ///< By the index of their route.
  std::vector<std::size_t> ready_;  ///< Servers that may be able to take a queued call. It has room for all.
  std::size_t open_calls_ = 0;
  std::uint64_t next_tag_ = 0;
  bmi::Clock::time_point clock_ = bmi::Clock::now();
  Age now_{};
  Age next_watch_{};
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace pfs::rpc
