// What the ib method owes beyond the conformance suite. Both ends are contexts of this process, on
// the adapter whose address is in BMI_TEST_LISTEN. Cases tagged [lab] need the lab's own adapters.
#pragma once

#include "conformance/harness.hpp"
#include "lab/verbs-spy.h"

namespace conformance {

/// Just above what goes in frames, so the memory is registered and not copied.
inline constexpr std::size_t bulk_bytes = 36 * kib;

/// How much one of the spy's counts has grown.
class Growth {
 public:
  explicit Growth(const char* name) : name_(name), start_(verbs_spy(name)) {}
  [[nodiscard]] long operator()() const { return verbs_spy(name_) - start_; }

 private:
  const char* name_;
  long start_;
};

/// One of the spy's settings, for as long as it lives.
class Quirk {
 public:
  Quirk(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Quirk(const Quirk&) = delete;
  Quirk& operator=(const Quirk&) = delete;
  ~Quirk() { unsetenv(name_); }

 private:
  const char* name_;
};

inline void transfer(Cluster& cluster, const Ends& ends, bmi::ConstBytes from, bmi::Bytes into) {
  const OpId receive = ends.to.receive(1, into);
  cluster.finish(ends.from, ends.from.send(1, from));
  cluster.finish(ends.to, receive);
}

[[nodiscard]] inline bmi::CacheCounters cache_of(const End& end) { return end.node->counters().cache; }

[[nodiscard]] inline std::uint64_t total(Node& node, std::uint64_t bmi::RailCounters::* field) {
  std::uint64_t sum = 0;
  for (const auto& rail : node->counters().rails) sum += rail.*field;
  return sum;
}

/// What a survey says of the first port that it chooses.
[[nodiscard]] inline std::string port_fact(const std::string& name) {
  const auto rails = must(bmi::survey(dialler_options())).front().rails;
  const auto& facts = std::ranges::find(rails, true, &bmi::RailSurvey::chosen)->facts;
  return std::ranges::find(facts, name, &bmi::Fact::name)->value;
}

/// A listener on every adapter, and a dialler that has a link on each of the lab's three.
inline Ends pair_on_every_rail(Cluster& cluster) {
  bmi::Options everywhere = listener_options();
  everywhere.listen = "ib://*:0";
  Node& listener = cluster.add(everywhere);
  const Ends ends = cluster.connect(cluster.add(dialler_options()), listener);
  cluster.exchange(ends, 2 * mib);
  cluster.run_until([&] { return total(ends.from.node, &bmi::RailCounters::links) == 3; });
  return ends;
}

}  // namespace conformance
