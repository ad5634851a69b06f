// The right to use one network context. Waking a thread costs as much as a round trip, so a thread that has one thing
// to wait for does the network's work itself, and a deputy stands by for whenever nobody does.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace pfs::rpc {

/// Safe from any thread. It starts out held.
class Baton {
 public:
  /// The deputy lets it lie for at least this long, and for less than twice that.
  static constexpr std::chrono::milliseconds patience{5};

  [[nodiscard]] bool try_take();
  void lay_down();
  /// Has the deputy take it at once. False if it is held.
  bool summon_deputy();
  /// For the deputy, who holds it on return.
  void await();

 private:
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::uint64_t times_laid_down_ = 0;
  bool is_held_ = true;
  bool is_summoned_ = false;
  bool is_deputy_asleep_ = false;  ///< So that an idle process has no timer running.
};

}  // namespace pfs::rpc
