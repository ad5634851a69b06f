// What every part of one simulated run shares: its seeded chance, its clock and its verdict.
#pragma once

#include <fmt/core.h>

#include <bmi/types.hpp>
#include <functional>
#include <map>
#include <random>

namespace sim {

using namespace std::chrono_literals;
using bmi::Bytes;
using bmi::Clock;
using bmi::ConstBytes;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// Prints `what` and the seed that replays it, and ends the process.
[[noreturn]] void report_violation(const std::string& what);

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) report_violation(fmt::format(format, std::forward<Args>(args)...));
}

class World {
 public:
  World(std::uint64_t seed, bool verbose) : random_(seed), verbose_(verbose) {}

  // The standard distributions differ between libraries, and a seed must replay anywhere.
  [[nodiscard]] std::size_t below(std::size_t bound) { return random_() % bound; }
  [[nodiscard]] std::size_t between(std::size_t low, std::size_t high) { return low + below(high - low + 1); }
  [[nodiscard]] bool percent(std::size_t chance) { return below(100) < chance; }
  /// Short times are as likely as long ones, by order of magnitude.
  [[nodiscard]] Clock::duration up_to(Clock::duration limit) {
    return Clock::duration(below((static_cast<std::size_t>(limit.count()) >> below(12)) + 1));
  }

  [[nodiscard]] Clock::time_point now() const { return now_; }
  void at(Clock::time_point when, std::function<void()> action) { agenda_.emplace(when, std::move(action)); }
  void after(Clock::duration delay, std::function<void()> action) { at(now_ + delay, std::move(action)); }

  /// Moves on to what is next on the agenda, but no further than `longest`.
  void advance(Clock::duration longest) {
    now_ = agenda_.empty() ? now_ + longest : std::clamp(agenda_.begin()->first, now_, now_ + longest);
    while (!agenda_.empty() && agenda_.begin()->first <= now_) agenda_.extract(agenda_.begin()).mapped()();
  }

  [[nodiscard]] bool verbose() const { return verbose_; }
  template <class... Args>
  void trace(fmt::format_string<Args...> format, Args&&... args) const {
    if (!verbose_) return;
    fmt::print("{:10.6f} {}\n", std::chrono::duration<double>(now_ - start).count(),
               fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  static constexpr Clock::time_point start{1h};

  std::mt19937_64 random_;
  bool verbose_;
  Clock::time_point now_ = start;
  std::multimap<Clock::time_point, std::function<void()>> agenda_;
};

}  // namespace sim
