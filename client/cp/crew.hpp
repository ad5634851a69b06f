// A few threads, so that one file's round trips and syncs overlap with another's.
#pragma once

#include <base/blocked_signals.hpp>
#include <condition_variable>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

namespace pfs::cp {

class Crew {
 public:
  explicit Crew(std::size_t most_threads) : most_threads_(most_threads) {}
  /// Waits for all the work.
  ~Crew() {
    std::unique_lock lock(mutex_);
    taken_.wait(lock, [this] { return !offer_; });
    is_ending_ = true;
    offered_.notify_all();
  }

  /// Waits while all threads are busy. For one caller, and `work` must not throw.
  void run(std::function<void()> work) {
    std::unique_lock lock(mutex_);
    taken_.wait(lock, [this] { return !offer_; });
    if (idle_ == 0 && threads_.size() < most_threads_) threads_.emplace_back([this] { serve(); });
    offer_ = std::move(work);
    offered_.notify_one();
  }

  /// Returns once all the work so far is done, and has let go of what it held.
  void wait() {
    std::unique_lock lock(mutex_);
    taken_.wait(lock, [this] { return !offer_ && idle_ == threads_.size(); });
  }

 private:
  void serve() {
    base::block_signals();  // They are meant to end the main thread's waits.
    while (const std::function<void()> work = take()) work();
  }

  std::function<void()> take() {
    std::unique_lock lock(mutex_);
    ++idle_;
    if (idle_ == threads_.size()) taken_.notify_one();
    offered_.wait(lock, [this] { return offer_ || is_ending_; });
    --idle_;
    taken_.notify_one();
    return std::exchange(offer_, nullptr);
  }

  std::size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable taken_;
  std::function<void()> offer_;
  std::size_t idle_ = 0;
  bool is_ending_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace pfs::cp
