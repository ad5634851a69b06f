#pragma once

#include <chrono>
#include <ctime>

namespace base {

/// The steady clock as of its last tick, a few milliseconds ago at most. Far cheaper to read.
[[nodiscard]] inline std::chrono::nanoseconds coarse_time() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace base
