// What the cases on rails share.
#pragma once

#include <set>

#include "model/harness.hpp"

namespace conformance {

using Names = std::set<std::string>;

[[nodiscard]] inline bmi::Options with_devices(bmi::Options options, std::string devices) {
  options.devices = std::move(devices);
  return options;
}

[[nodiscard]] inline bmi::Options with_tcp(bmi::Options options) {
  options.methods = {"ib", "tcp"};
  return options;
}

/// The listener's first address of that method, which is all that a site's configuration would name.
[[nodiscard]] inline std::string first_address(Node& listener, const std::string& method = "ib") {
  const std::vector<bmi::Address> all = listener->addresses();
  const auto found = std::ranges::find(all, method, &bmi::Address::method);
  REQUIRE(found != all.end());
  return to_string(*found);
}

inline Ends connect_through(Cluster& cluster, Node& dialler, Node& listener, const std::string& address) {
  const End from{dialler, must(dialler->lookup(address))};
  cluster.finish(from, from.tell(0));
  return {from, {listener, cluster.next_arrival(listener).peer}};
}

[[nodiscard]] inline std::uint64_t total(Node& node, std::uint64_t bmi::RailCounters::* field) {
  std::uint64_t sum = 0;
  for (const bmi::RailCounters& rail : node->counters().rails) sum += rail.*field;
  return sum;
}

/// The ib rails on which `node` has a link.
[[nodiscard]] inline Names linked_rails(Node& node) {
  Names names;
  for (const bmi::RailCounters& rail : node->counters().rails) {
    if (rail.method == "ib" && rail.links > 0) names.insert(rail.device);
  }
  return names;
}

/// Sends large messages until exactly `rails` are linked, and each of them has carried a part of one.
inline void require_use_of(Cluster& cluster, const Ends& ends, const Names& rails) {
  const auto limit = bmi::Clock::now() + cluster.patience;
  cluster.exchange(ends, 2 * mib);
  cluster.run_until([&] { return linked_rails(ends.from.node) == rails; });
  const auto before = model::counters().bytes_sent;
  const auto has_carried = [&](const std::string& rail) {
    return model::counters().bytes_sent.at(rail) >= before.at(rail) + 16 * kib;
  };
  while (!std::ranges::all_of(rails, has_carried)) {
    REQUIRE(bmi::Clock::now() < limit);
    cluster.exchange(ends, 8 * mib);
  }
}

}  // namespace conformance
