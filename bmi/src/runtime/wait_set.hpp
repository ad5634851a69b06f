// Polls the methods that were lately busy, and watches the rest through one descriptor.
#pragma once

#include <atomic>
#include <base/descriptor.hpp>
#include <functional>
#include <list>

#include "runtime/methods.hpp"

namespace bmi::core {

class WaitSet {
 public:
  WaitSet(Methods& methods, method::Acceptor& acceptor) : methods_(methods), acceptor_(acceptor) {}
  Result<void> open();
  /// Has scan() call `on_readable` while `descriptor` is. That runs like a method's poll: it marks what is to be
  /// pumped.
  Result<void> watch(int descriptor, std::function<void()> on_readable);

  /// Returns whether anything happened.
  bool poll_busy() {
    bool happened = false;
    for (OpenMethod& open : methods_) {
      if (open.busy && poll(open, method::Scan::busy)) happened = open.used = true;
    }
    return happened;
  }

  [[nodiscard]] bool any_busy() const { return std::ranges::any_of(methods_, &OpenMethod::busy); }
  /// Polls every method whose descriptor is readable, sleeping for up to `limit` until one is.
  bool scan(std::chrono::milliseconds limit = {});
  /// Arms the methods that have been quiet for a while, so that they stop costing the busy ones.
  void rest_quiet(Clock::time_point now);
  /// Arms every method. False if one has work.
  [[nodiscard]] bool arm_all();
  /// Makes descriptor() readable after `delay`.
  void set_alarm(Clock::duration delay);

  void wake();
  [[nodiscard]] bool is_woken() const { return woken_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool take_wake() { return is_woken() && woken_.exchange(false); }
  [[nodiscard]] int descriptor() const { return poller_.get(); }

 private:
  bool poll(OpenMethod& open, method::Scan scan) {
    try {
      return open.method->poll(scan, acceptor_);
    } catch (const std::bad_alloc&) {
      open.interrupted = true;
      throw;
    }
  }

  Methods& methods_;
  method::Acceptor& acceptor_;
  base::Descriptor poller_;
  base::Descriptor bell_;
  base::Descriptor alarm_;
  std::list<std::function<void()>> watchers_;
  std::atomic<bool> woken_ = false;
};

/// Decides how long a wait spins. Spinning pays when the answer comes during it, and steals the
/// processor from the peer when the two share one. So after each spin in vain, more waits skip it.
class SpinPolicy {
 public:
  [[nodiscard]] bool should_spin() {
    if (skips_left_ == 0) return true;
    --skips_left_;
    return false;
  }
  [[nodiscard]] bool is_paying() const { return skips_ == 0; }
  void on_paid() { skips_ = 0; }
  void on_wasted() {
    skips_left_ = skips_;
    skips_ = std::min(2 * skips_ + 1, max_skips);
  }

 private:
  static constexpr unsigned max_skips = 63;
  unsigned skips_ = 0;
  unsigned skips_left_ = 0;
};

}  // namespace bmi::core
