#include "bulk/copy_policy.hpp"

#include "unit/core/fakes.hpp"

namespace parts {
namespace {

constexpr std::size_t one_mib = std::size_t{1} << 20U;

/// Fills a ring of 256 KiB, and finds room after `wait`. Returns how many MiB then go uncopied.
std::size_t pause_after(CopyPolicy& policy, Clock::duration wait) {
  const Clock::time_point start{1h};
  policy.on_full(start, one_mib / 4);
  const bool goes_on = policy.on_room(start + wait);
  CHECK(goes_on == policy.should_copy());
  std::size_t count = 0;
  for (; !policy.should_copy(); ++count) policy.on_not_copied(one_mib);
  return count;
}

TEST_CASE("a sender copies while room comes quickly, and pauses for longer each time that it does not") {
  CopyPolicy policy;
  CHECK(policy.on_room(Clock::time_point{1h}));  // It was not waiting.
  CHECK(pause_after(policy, 50us) == 0);
  for (const std::size_t expected : {1U, 3U, 7U, 15U, 31U, 63U, 64U}) CHECK(pause_after(policy, 100us) == expected);
  for (int turns = 0; turns < 256; ++turns) REQUIRE(pause_after(policy, 50us) == 0);
  CHECK(pause_after(policy, 100us) == 1);
}

}  // namespace
}  // namespace parts
