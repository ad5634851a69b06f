// Lets many threads use one Context, which takes one at a time.
//
// One tester at a time drives: it waits in the context without the lock, and the others wait for
// what it brings. A thread that needs the context meanwhile wakes the driver, and goes first.
#pragma once

#include <bmi/context.hpp>
#include <condition_variable>
#include <mutex>

namespace bmi::classic {

class SharedContext {
 public:
  using Lock = std::unique_lock<std::mutex>;

  /// Guards this object, and whatever else its owner wants.
  [[nodiscard]] Lock lock() { return Lock(mutex_); }

  /// As lock(), and nobody is driving. Only then may context() be used, wake() aside.
  [[nodiscard]] Lock claim() {
    Lock held(mutex_);
    if (!driving_) return held;
    ++claimants_;
    context_->wake();
    changed_.wait(held, [this] { return !driving_; });
    if (--claimants_ == 0) changed_.notify_all();
    return held;
  }

  [[nodiscard]] std::optional<Context>& context() { return context_; }
  /// Has testers look again, after a change that no driver made.
  void notify() { changed_.notify_all(); }

  /// Makes progress until `is_ready()`, the context closes or `limit` passes, and at least once if
  /// nobody else is. After each round, `take(completions)` is called with the context claimed.
  template <class IsReady, class Take>
  void progress(Lock& held, Clock::duration limit, IsReady is_ready, Take take) {
    const auto deadline = limit > Clock::duration::zero() ? Clock::now() + limit : Clock::time_point{};
    for (bool first = true; context_; first = false) {
      const bool ready = is_ready();
      if (!first && !ready) limit = deadline - Clock::now();
      if (!first && (ready || limit <= Clock::duration::zero())) return;
      if (!driving_ && claimants_ == 0) {
        take(drive(held, ready ? Clock::duration::zero() : limit));
      } else if (!ready && limit > Clock::duration::zero()) {
        changed_.wait_until(held, deadline);
      }
    }
  }

 private:
  std::span<const Completion> drive(Lock& held, Clock::duration limit) {
    struct Turn {
      SharedContext& owner;
      Lock& held;
      ~Turn() {
        held.lock();
        owner.driving_ = false;
        owner.changed_.notify_all();
      }
    };
    driving_ = true;
    held.unlock();
    const Turn turn{*this, held};
    return std::span(batch_).first(context_->wait(batch_, limit));
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Context> context_;
  bool driving_ = false;
  unsigned claimants_ = 0;
  std::array<Completion, 64> batch_;
};

}  // namespace bmi::classic
