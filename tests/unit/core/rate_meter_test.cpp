#include "bulk/rate_meter.hpp"

#include <catch2/catch.hpp>

#include "bulk/ties.hpp"

namespace metering {
namespace {

using bmi::Clock;
using bmi::core::RateMeter;
using namespace std::chrono_literals;
constexpr std::size_t piece_bytes = 250'000;

/// One link with a latency of 10 us, and its meter.
struct MeteredLink {
  /// Asks for `count` pieces at once. None is seen to land before `stall` has passed.
  void move(std::size_t count, Clock::duration stall = {}) {
    const Clock::time_point start = now;
    const RateMeter::Mark mark = meter.on_asked(start, true);
    for (std::size_t landed = 1; landed <= count; ++landed) {
      now = start + std::max<Clock::duration>(stall, 10us + Clock::duration(landed * piece_bytes * 8 / gigabits));
      meter.on_landed(mark, {piece_bytes, start, now});
    }
    now += 1s;
  }

  [[nodiscard]] double measured_gigabits() const { return 8 * meter.bytes_per_ns(); }

  RateMeter meter;
  std::size_t gigabits = 100;
  Clock::time_point now{1h};
};

TEST_CASE("a meter finds the rate from any first guess") {
  MeteredLink link{RateMeter(GENERATE(0.0, 2.5, 100.0, 400.0))};
  for (int round = 0; round < 3; ++round) link.move(32);
  CHECK(link.measured_gigabits() == Approx(100).epsilon(0.02));
}

TEST_CASE("neither one stall nor many late lone pieces lower a measured rate") {
  MeteredLink link{RateMeter(100)};
  link.move(32);
  link.move(32, 20ms);
  CHECK(link.measured_gigabits() == Approx(100));
  for (int message = 0; message < 100; ++message) link.move(1, 90us);
  CHECK(link.measured_gigabits() == Approx(100));
}

TEST_CASE("a meter sees a collapse within one queue of pieces, and the recovery within the next") {
  MeteredLink link{RateMeter(100)};
  link.move(32);
  link.gigabits = 1;
  link.move(8);
  CHECK(link.measured_gigabits() == Approx(1).epsilon(0.02));
  link.gigabits = 100;
  link.move(32);
  CHECK(link.measured_gigabits() == Approx(100).epsilon(0.02));
}

TEST_CASE("the tail of a message says nothing of the rate, however late it is") {
  RateMeter meter(100);
  const Clock::time_point start{1h};
  meter.on_landed(meter.on_asked(start, true), {piece_bytes, start, start + 1us});
  const double before = meter.bytes_per_ns();
  meter.on_landed(meter.on_asked(start + 1ms, true), {100, start + 1ms, start + 5ms});
  CHECK(meter.bytes_per_ns() == before);
}

TEST_CASE("a piece that lands within the clock's reading says nothing of the rate") {
  RateMeter meter(100);
  const Clock::time_point now{1h};
  meter.on_landed(meter.on_asked(now, true), {piece_bytes, now, now});
  CHECK(8 * meter.bytes_per_ns() == Approx(100));
}

}  // namespace
TEST_CASE("a rail whose first pieces waited a minute for a busy program is soon tried again") {
  bmi::core::ProbeTimer probe;
  CHECK_FALSE(probe.is_due(std::chrono::minutes(1)));
  probe.on_passed_over(std::chrono::seconds(1));
  CHECK(probe.is_due(std::chrono::minutes(1)));
}

TEST_CASE("a rail that keeps tying with a faster one wins back a part of its share, but not by one tie") {
  bmi::core::LinkGroup fast(64);
  bmi::core::LinkGroup slow(1);
  bmi::core::Ties ties;
  bmi::Clock::time_point now{std::chrono::hours(1)};
  const auto land_both = [&](std::chrono::microseconds after) {
    const std::array<bmi::core::Ties::Landing, 2> landings{
        {{&fast, now, fast.meter.bytes_per_ns()}, {&slow, now, slow.meter.bytes_per_ns()}}};
    now += after;
    ties.on_landed(landings, now);
    return 8 * slow.meter.bytes_per_ns();
  };
  constexpr std::chrono::microseconds silence{1000};
  for (int round = 0; round < 3; ++round) CHECK(land_both(silence / 100) == 1);
  for (const double gigabits : {1, 2, 4, 8, 16, 16}) CHECK(land_both(silence) == gigabits);
  CHECK(8 * fast.meter.bytes_per_ns() == 64);
}

}  // namespace metering
