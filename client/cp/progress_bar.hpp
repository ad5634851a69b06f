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
  /// Adds up the sizes of `tasks` in the background, so that the copy need not wait for that.
  ProgressBar(std::vector<Task> tasks, const Rules& rules, Tally& tally);
  ~ProgressBar();

 private:
  void add_up(Folder& from, const Item& item, const std::string& path, const std::stop_token& stop, std::size_t depth);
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
