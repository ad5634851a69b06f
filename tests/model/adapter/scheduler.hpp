// The adapter's own time. Work that is due runs at the end of any call into the model, or else on a thread,
// so data moves whether or not the program polls.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <random>

namespace model {

class Scheduler {
 public:
  using Clock = std::chrono::steady_clock;
  using Duration = Clock::duration;

  /// `lock` guards the whole model, and is held for every call but the last two. With seed 0 nothing lags.
  /// The thread never ends, so a scheduler must never be destroyed.
  Scheduler(std::mutex& lock, std::uint64_t seed);

  [[nodiscard]] bool is_seeded() const { return seeded_; }
  [[nodiscard]] std::uint64_t draw(std::uint64_t below) { return random_() % below; }
  /// How long the next step of some work takes.
  [[nodiscard]] Duration lag();

  void after(Duration delay, const void* owner, std::function<void()> action);
  void cancel(const void* owner);
  void run_due();

  /// Between these the thread is at rest, so a fork cannot catch it inside a sanitizer's allocator.
  void pause() { working_.lock(); }
  void resume() { working_.unlock(); }

 private:
  struct Task {
    const void* owner;
    std::function<void()> action;
  };

  [[noreturn]] void serve();
  void sleep_until_due();

  std::mutex& lock_;
  std::mutex working_;  ///< Taken before `lock_`.
  std::condition_variable alarm_;
  Clock::time_point wakes_at_ = Clock::time_point::min();
  std::multimap<Clock::time_point, Task> tasks_;
  bool seeded_;
  std::mt19937_64 random_;
};

}  // namespace model
