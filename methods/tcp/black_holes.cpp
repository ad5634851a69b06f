#include "tcp/black_holes.hpp"

#include <fmt/core.h>

#include <base/text.hpp>

namespace bmi::tcp {
namespace {

/// One that is forgotten costs its next link a stall, and is then a suspect again.
constexpr std::size_t max_suspects = 4096;
/// After this a new link tries full segments again, as the path may have been mended.
constexpr std::chrono::minutes verdict_lifetime{1};
/// With less, a second full test would leave no time to bring up a link with small segments.
constexpr std::chrono::seconds least_timeout_for_second_test{20};

}  // namespace

SizeTest BlackHoles::test_for(const method::LinkInfo& link) const {
  const auto found = suspects_.find({link.device, link.remote.host});
  if (found == suspects_.end()) return SizeTest::none;
  return Clock::now() < found->second.small_until ? SizeTest::small : SizeTest::full;
}

// The break has used up to two thirds of `timeout`, and a link with small segments must be up before the rest is.
Clock::duration BlackHoles::patience() const {
  return std::clamp<Clock::duration>(options_.timeout / 12, std::chrono::milliseconds{500},
                                     method::silence_limit(options_));
}

BlackHoles::Suspect& BlackHoles::suspect(const method::LinkInfo& link) {
  Path path{link.device, link.remote.host};
  if (suspects_.size() == max_suspects && !suspects_.contains(path)) suspects_.erase(suspects_.begin());
  return suspects_[std::move(path)];
}

void BlackHoles::on_broken(const method::LinkInfo& link) { suspect(link); }

void BlackHoles::on_passed(const method::LinkInfo& link, SizeTest test) {
  if (test == SizeTest::full) suspects_.erase({link.device, link.remote.host});
}

void BlackHoles::on_failed(const method::LinkInfo& link, SizeTest test) {
  Suspect& path = suspect(link);
  // One failure may be a burst of loss, and a link keeps its small segments for life.
  const bool is_first_failure = test == SizeTest::full && !std::exchange(path.has_failed_full_test, true);
  if (is_first_failure && options_.timeout >= least_timeout_for_second_test) return;
  path.small_until = test == SizeTest::full ? Clock::now() + verdict_lifetime : Clock::time_point{};
  const bool was_reported = std::exchange(path.was_reported, true);
  if (was_reported || !options_.log) return;
  options_.log(LogLevel::warning,
               base::printable(fmt::format("between {} and {}, {}; trying segments of {} bytes, which are slower",
                                           link.device, link.remote.host, black_hole_cause, small_segment_bytes)));
}

}  // namespace bmi::tcp
