// The client's network thread. It carries calls to servers, repeats those that a restart or a lost link cut
// short, and tells a slow server from a silent one. Callers may be away for any time without harm.
#pragma once

#include <bmi/context.hpp>
#include <future>
#include <pfs/client.hpp>
#include <thread>

#include "call.hpp"

namespace pfs::client {

class RpcClient {
 public:
  /// Borrows `config`.
  RpcClient(bmi::Context context, const Config& config, const ClientOptions& options);
  /// Drops the calls that are still open.
  ~RpcClient();

  // All of these are safe from any thread.
  void send(CallPtr call);
  void interrupt();
  std::vector<bmi::RailCounters> rails();

 private:
  /// Time as this thread has lived it. A stopped process must not wake to find its servers overdue.
  using Age = bmi::Clock::duration;
  using Calls = boost::intrusive::list<Call>;

  struct Server {
    std::optional<bmi::PeerId> peer;
    Calls queued;
    Calls posted;
    bool is_ready = false;  ///< Whether it is in `ready_`.
    bool probing = false;
    bool is_mistaken = false;  ///< `peer` has led to another server, and is released once no call is posted to it.
    bool announced = false;
    Age heard_at{};  ///< Or when it was first needed since.
    Age resume_at{};
    std::optional<Age> lost_at;
    std::string last_trouble;

    [[nodiscard]] bool is_idle() const { return queued.empty() && posted.empty(); }
  };

  void run();
  void turn();
  template <class Step>
  void guarded(const Step& step);
  void take_mail();
  void accept(Call& call);
  void mark_ready(std::size_t index);
  void post_queued(std::size_t index);
  void post(Call& call);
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
  const Config& config_;
  bool announce_waits_;

  std::atomic<bool> interrupted_ = false;
  std::mutex mutex_;
  Calls mail_;
  std::vector<std::promise<std::vector<bmi::RailCounters>>> rail_queries_;
  bool closing_ = false;

  std::vector<Server> servers_;
  std::vector<std::size_t> ready_;  ///< Servers that may be able to take a queued call. It has room for all.
  std::size_t open_calls_ = 0;
  std::uint64_t next_tag_ = 0;
  bmi::Clock::time_point clock_ = bmi::Clock::now();
  Age now_{};
  Age next_watch_{};
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace pfs::client
