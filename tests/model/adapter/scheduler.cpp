#include "model/adapter/scheduler.hpp"

#include <csignal>
#include <latch>
#include <thread>

namespace model {

Scheduler::Scheduler(std::mutex& lock, std::uint64_t seed) : lock_(lock), seeded_(seed != 0), random_(seed) {
  // The program's signals are not for this thread.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto running = std::make_shared<std::latch>(1);
  std::thread([this, running] {
    running->count_down();
    serve();
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  running->wait();  // A thread allocates as it starts, which pause() could not prevent.
}

Scheduler::Duration Scheduler::lag() {
  if (!seeded_) return {};
  // Mostly none, so that work comes in bursts, and now and then enough for the program to sleep.
  const std::uint64_t luck = draw(1000);
  if (luck < 700) return {};
  return std::chrono::microseconds(1 + draw(luck < 997 ? 30 : 2000));
}

void Scheduler::after(Duration delay, const void* owner, std::function<void()> action) {
  const auto due = delay == Duration{} ? Clock::time_point::min() : Clock::now() + delay;
  tasks_.emplace(due, Task{owner, std::move(action)});
}

void Scheduler::cancel(const void* owner) {
  std::erase_if(tasks_, [&](const auto& entry) { return entry.second.owner == owner; });
}

void Scheduler::run_due() {
  if (tasks_.empty()) return;
  const auto now = Clock::now();
  while (!tasks_.empty() && tasks_.begin()->first <= now) tasks_.extract(tasks_.begin()).mapped().action();
  if (tasks_.empty() || tasks_.begin()->first >= wakes_at_) return;
  wakes_at_ = Clock::time_point::min();
  alarm_.notify_one();
}

void Scheduler::serve() {
  for (;;) {
    sleep_until_due();
    const std::scoped_lock busy(working_);
    const std::scoped_lock held(lock_);
    run_due();
  }
}

void Scheduler::sleep_until_due() {
  std::unique_lock held(lock_);
  const auto now = Clock::now();
  const auto due = tasks_.empty() ? now + std::chrono::hours(1) : tasks_.begin()->first;
  if (due <= now) return;
  wakes_at_ = due;
  alarm_.wait_until(held, due);
  wakes_at_ = Clock::time_point::min();
}

}  // namespace model
