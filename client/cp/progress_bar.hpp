// The line that a terminal shows while a copy runs.
#pragma once

#include <thread>

#include "plan.hpp"

namespace pfs::cp {

struct Sample {
  bmi::Clock::time_point time;
  std::uint64_t bytes;
  std::vector<bmi::RailCounters> rails;
};

class ProgressBar {
 public:
  /// Adds up the sizes of the sources in the background, so that the copy need not wait for that.
  ProgressBar(const Plan& plan, const Rules& rules, Tally& tally);
  ~ProgressBar();

 private:
  /// These return whether the total can be known.
  bool add_up(const Plan& plan, const std::stop_token& stop);
  bool add_up(Task source, const std::stop_token& stop);
  void draw(const Sample& start, const std::stop_token& stop);
  [[nodiscard]] std::string line(double bytes_per_second, const std::string& rails) const;

  const Rules& rules_;
  Tally& tally_;
  std::atomic<std::uint64_t> total_bytes_ = 0;
  std::atomic<bool> is_total_known_ = false;
  std::jthread adder_;
  std::jthread drawer_;
};

}  // namespace pfs::cp
