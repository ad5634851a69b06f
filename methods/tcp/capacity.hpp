// What a network interface can carry, as sysfs tells it.
#pragma once

#include <string>
#include <string_view>

namespace bmi::tcp {

struct Capacity {
  double gigabits = 0;   ///< 0 if unknown, as on loopback.
  unsigned streams = 1;  ///< How many connections it takes to fill it.
};

/// Asks the driver, which may ask its firmware, so the answer is worth keeping for a while.
[[nodiscard]] Capacity read_capacity(std::string_view interface, const std::string& root = "/sys/class/net");

}  // namespace bmi::tcp
