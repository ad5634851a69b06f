// The client's network thread. It carries calls to servers, repeats those that a restart or a lost link cut
// short, and tells a slow server from a silent one. Callers may be away for any time without harm.
#pragma once

#include <bmi/context.hpp>
#include <deque>
#include <future>
#include <pfs/client.hpp>
#include <thread>
#include <unordered_map>

#include "call.hpp"

namespace pfs::client {

class Courier {
 public:
  /// Borrows `config`.
  Courier(bmi::Context context, const Config& config, const ClientOptions& options);
  /// Waits for cleanup calls, and drops the rest.
  ~Courier();

  // All of these are safe from any thread.
  void send(CallPtr call);
  void interrupt();
  std::vector<bmi::RailCounters> rails();

 private:
  /// Time as this thread has lived it. A stopped process must not wake to find its servers overdue.
  using Age = bmi::Clock::duration;

  /// A call in our care. It stays after the call is settled, until libbmi has let go of its buffers.
  struct Errand {
    CallPtr call;
    Age taken_at{};
    std::chrono::system_clock::time_point expires;
    std::array<std::optional<bmi::OpId>, 3> operations;  ///< The reply, the message and the body.
    bool settled = false;
    bool cut_short = false;
  };

  struct Line {
    std::optional<bmi::PeerId> peer;
    std::deque<Errand> queued;
    std::size_t posted = 0;
    bool probing = false;
    bool announced = false;
    Age heard_at{};  ///< Or when it was first needed since.
    Age resume_at{};
    std::optional<Age> lost_at;
    std::string last_trouble;

    [[nodiscard]] bool is_idle() const { return queued.empty() && posted == 0; }
  };

  void run();
  void turn();
  void take_mail();
  void accept(CallPtr call);
  void post_queued(std::size_t server);
  void post(Errand errand);
  void on_completion(const bmi::Completion& completion);
  void on_reply(Errand& errand, std::size_t size);
  void on_trouble(Errand& errand, const Error& error);
  void finish_if_drained(std::uint64_t tag);
  void settle(Errand& errand, Result<std::size_t> outcome);
  void cancel_operations(const Errand& errand);
  void fail_where(const std::function<bool(const Errand&)>& chosen, const Error& error);
  void watch(std::size_t server);
  void lose(std::size_t server, const Error& error);

  bmi::Context context_;
  const Config& config_;
  bool announce_waits_;

  std::atomic<bool> interrupted_ = false;
  std::mutex mutex_;
  std::vector<CallPtr> mail_;
  std::vector<std::promise<std::vector<bmi::RailCounters>>> rail_queries_;
  bool closing_ = false;

  std::vector<Line> lines_;
  std::vector<std::size_t> stirred_;  ///< Lines that may be able to post.
  std::unordered_map<std::uint64_t, Errand> posted_;
  std::size_t errands_ = 0;
  std::size_t cleanups_ = 0;
  std::uint64_t next_tag_ = 0;
  bmi::Clock::time_point clock_ = bmi::Clock::now();
  Age now_{};
  Age next_watch_{};
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace pfs::client
