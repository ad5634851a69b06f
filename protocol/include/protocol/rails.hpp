// The traffic of several contexts, as that of one.
#pragma once

#include <algorithm>
#include <bmi/counters.hpp>
#include <span>

namespace pfs::protocol {

inline void add_rails(std::vector<bmi::RailCounters>& sums, std::span<const bmi::RailCounters> more) {
  for (const bmi::RailCounters& rail : more) {
    const auto sum = std::ranges::find_if(sums, [&](const bmi::RailCounters& known) {
      return known.method == rail.method && known.device == rail.device;
    });
    if (sum == sums.end()) {
      sums.push_back(rail);
      continue;
    }
    sum->bytes_sent += rail.bytes_sent;
    sum->bytes_received += rail.bytes_received;
    sum->bytes_copied += rail.bytes_copied;
    sum->links += rail.links;
    sum->errors += rail.errors;
    sum->failovers += rail.failovers;
  }
}

}  // namespace pfs::protocol
