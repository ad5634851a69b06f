// How well the core uses its rails. Time is simulated, so each figure is the same in every run, and is printed.
#include <catch2/catch.hpp>

#include "simulation/speed/testbed.hpp"

namespace sim::speed {
namespace {

using Rails = std::vector<Rail>;

constexpr std::size_t large = 16 * mib;

Verb either_verb() { return GENERATE(Verb::read, Verb::write); }

Rails in_either_order(Rails rails) {
  if (GENERATE(false, true)) std::ranges::reverse(rails);
  return rails;
}

/// What the links say of their speed: nothing, the truth, or each other's.
Rails with_any_claims(Rails rails) {
  enum class Claims { none, true_ones, swapped };
  const Claims claims = GENERATE(Claims::none, Claims::true_ones, Claims::swapped);
  for (std::size_t index = 0; claims != Claims::none && index < rails.size(); ++index) {
    rails[index].claimed_gigabits = rails[claims == Claims::swapped ? rails.size() - 1 - index : index].gigabits;
  }
  return rails;
}

double sum_of(const Rails& rails) {
  double gigabits = 0;
  for (const Rail& rail : rails) gigabits += rail.gigabits;
  return gigabits;
}

Rails best_of(const Rails& rails) { return {std::ranges::max(rails, {}, &Rail::gigabits)}; }

double microseconds(Clock::duration time) { return std::chrono::duration<double, std::micro>(time).count(); }

std::string describe(const Rails& rails, Verb verb) {
  std::string text = verb == Verb::read ? "READ " : "WRITE";
  for (const Rail& rail : rails) {
    text += fmt::format(" {}", rail.gigabits);
    if (rail.links > 1) text += fmt::format("/{}{}", rail.links, rail.hides_sharing ? "hidden" : "");
    if (rail.claimed_gigabits > 0) text += fmt::format("(says {})", rail.claimed_gigabits);
    if (rail.latency >= 5ms) text += fmt::format("@{}ms", 2 * rail.latency / 1ms);
  }
  return text;
}

/// A testbed whose rails have joined, and which prints what it checks.
struct Trial : Testbed {
  Trial(const Rails& rails, Verb verb, std::size_t first_bytes = mib)
      : Testbed(rails, verb), name(describe(rails, verb)) {
    join_rails(first_bytes);
  }

  void check_rate(const std::string& what, double gigabits, double of, double least_share) const {
    fmt::print("{}: {}: {:.4g} Gbit/s, {:.1f}%\n", name, what, gigabits, 100 * gigabits / of);
    INFO(name << ": " << what);
    CHECK(gigabits >= least_share * of);
  }

  void check_time(const std::string& what, Clock::duration took, Clock::duration limit) const {
    fmt::print("{}: {}: {:.0f} us, against {:.0f}\n", name, what, microseconds(took), microseconds(limit));
    INFO(name << ": " << what);
    CHECK(microseconds(took) <= microseconds(limit));
  }

  /// Checks the worst of a few lone messages against the same message on `alone`.
  void check_lone(const std::string& what, Testbed& alone, Clock::duration allowed = {}) {
    Clock::duration worst{};
    Clock::duration limit = 1h;
    for (int sent = 0; sent < 4; ++sent) {
      const Clock::duration ours = send(large);
      const Clock::duration theirs = alone.send(large);
      if (ours - theirs > worst - limit) std::tie(worst, limit) = std::pair(ours, theirs);
    }
    check_time("lone 16 MiB, " + what, worst, limit + allowed);
  }

  std::string name;
};

void check_lone_messages(const Rails& rails, Verb verb, std::size_t first_bytes, Clock::duration allowed = {}) {
  Trial trial(rails, verb, first_bytes);
  Trial alone(best_of(rails), verb, first_bytes);
  trial.check_lone(fmt::format("first after {} MiB", first_bytes / mib), alone, allowed);
  for (Trial* each : {&trial, &alone}) each->stream(mib, 16, 64 * mib);
  trial.check_lone("after a stream", alone, allowed);
  for (Trial* each : {&trial, &alone}) each->idle(3s);
  trial.check_lone("after idleness", alone, allowed);
  for (Trial* each : {&trial, &alone}) each->stream(64 * kib, 1, 8 * mib);
  trial.check_lone("after short messages", alone, allowed);
}

TEST_CASE("unequal rails carry a stream at nine tenths of their sum") {
  const double slower = GENERATE(25.0, 100.0);
  const Rails rails = with_any_claims(in_either_order({{200}, {slower}}));
  Trial trial(rails, either_verb());
  trial.check_rate("2 x 16 MiB", trial.stream(large, 2, 128 * mib), sum_of(rails), 0.9);
  trial.check_rate("8 x 1 MiB", trial.stream(mib, 8, 128 * mib), sum_of(rails), 0.9);
  trial.check_rate("16 x 256 KiB", trial.stream(256 * kib, 16, 64 * mib), sum_of(rails), 0.9);
  trial.check_rate("32 x 64 KiB", trial.stream(64 * kib, 32, 32 * mib), sum_of(rails), 0.9);
}

TEST_CASE("a lone message is never slower than on the best rail alone") {
  const double slower = GENERATE(10.0, 25.0, 100.0);
  const Rails rails = with_any_claims(in_either_order({{200}, {slower}}));
  const Verb verb = either_verb();
  check_lone_messages(rails, verb, GENERATE(mib, large));
}

TEST_CASE("eight equal rails add up") {
  const Rails rails(8, {400});
  const Verb verb = either_verb();
  Trial trial(rails, verb);
  trial.check_rate("4 x 16 MiB", trial.stream(large, 4, 1024 * mib), sum_of(rails), 0.9);
  trial.check_rate("64 x 1 MiB", trial.stream(mib, 64, 1024 * mib), sum_of(rails), 0.9);
  trial.check_time("lone 16 MiB", trial.send(large), Trial({{400}}, verb, large).send(large) / 5);
}

TEST_CASE("links that share a rail count as that rail") {
  const unsigned fast_links = GENERATE(1U, 8U);
  const Rails rails = in_either_order({{.gigabits = 200, .links = fast_links}, {.gigabits = 25, .links = 8}});
  const Verb verb = either_verb();
  check_lone_messages(rails, verb, mib);
  Trial trial(rails, verb);
  trial.check_rate("4 x 16 MiB", trial.stream(large, 4, 256 * mib), sum_of(rails), 0.9);
  trial.check_time("a small message meanwhile", trial.longest_small_message(), 1500us);
}

TEST_CASE("eight rails of six links add up") {
  // That is all that the dialler gives them, as it keeps some of a channel's 64 links for other methods.
  const Rails rails(8, {.gigabits = 400, .links = 6});
  Trial trial(rails, either_verb());
  trial.check_rate("8 x 16 MiB", trial.stream(large, 8, 1024 * mib), sum_of(rails), 0.9);
}

TEST_CASE("rails add up whose links share a bottleneck that the core cannot see") {
  const Rails rails = in_either_order(
      {{.gigabits = 200, .links = 2, .hides_sharing = true}, {.gigabits = 25, .links = 4, .hides_sharing = true}});
  Trial trial(rails, either_verb());
  trial.check_rate("2 x 16 MiB", trial.stream(large, 2, 256 * mib), sum_of(rails), 0.9);
}

TEST_CASE("a rail that slows down loses its share, and wins it back") {
  const double slowed = GENERATE(25.0, 1.0, 0.1);
  const std::size_t rail = GENERATE(0U, 1U);
  const std::size_t depth = GENERATE(1U, 2U);
  Trial trial({{200}, {200}}, either_verb());
  const auto check = [&](const std::string& what, double sum) {
    trial.stream(large, depth, 512 * mib);
    const double gigabits = trial.stream(large, depth, 128 * mib);
    trial.check_rate(fmt::format("{} x 16 MiB, rail {} {} {}", depth, rail, what, slowed), gigabits, sum, 0.85);
  };
  trial.stream(large, depth, 64 * mib);
  trial.set_speed(rail, slowed);
  check("down to", 200 + slowed);
  trial.set_speed(rail, 200);
  check("back from", 400);
}

TEST_CASE("a receiver's stall is not held against the rail that was busy") {
  const Rails rails = in_either_order({{200}, {25}});
  const Verb verb = either_verb();
  Trial trial(rails, verb);
  Trial alone(best_of(rails), verb);
  for (Trial* each : {&trial, &alone}) each->stream(large, 2, 64 * mib);
  for (const std::size_t bytes : {64 * kib, mib, large}) {
    trial.stall_receiver(trial.send(bytes) * 2 / 3, 10ms);
    trial.send(bytes);
    trial.check_lone(fmt::format("after a stall in {} KiB", bytes / kib), alone);
  }
}

TEST_CASE("rails add up when completions come in bunches") {
  const Rails rails = in_either_order({{200}, {GENERATE(25.0, 100.0)}});
  const Verb verb = either_verb();
  const Clock::duration rarely = GENERATE(50us, 500us);
  const auto [sender, receiver] = GENERATE(true, false) ? std::pair(rarely, 1000ns) : std::pair(1000ns, rarely);
  const std::string what = fmt::format("polls at {} and {} us", sender / 1us, receiver / 1us);
  Trial trial(rails, verb);
  Trial alone(best_of(rails), verb);
  for (Trial* each : {&trial, &alone}) each->set_polling(sender, receiver);
  // At the longer interval, the windows are the limit, and a lone message takes a few polls whatever its rails.
  const double one = alone.stream(large, 4, 512 * mib);
  const double both = trial.stream(large, 4, 512 * mib);
  trial.check_rate("4 x 16 MiB, " + what, both, sum_of(rails), std::min(0.9, one / sum_of(rails)));
  trial.check_rate("1 x 16 MiB against the best rail, " + what, trial.stream(large, 1, 4096 * mib),
                   alone.stream(large, 1, 4096 * mib), rarely == 50us ? 1 : 0.95);
}

TEST_CASE("long fat paths fill") {
  const Rails rails = GENERATE(Rails{{10, 5ms}}, Rails{{5, 25ms}}, Rails{{10, 5ms}, {1, 5ms}},
                               Rails{{1, 5ms}, {5, 25ms}}, Rails{{10, 5ms}, {5, 25ms}});
  Trial trial(rails, Verb::write);  // As over tcp.
  trial.stream(large, 32, 512 * mib);
  trial.check_rate("32 x 16 MiB", trial.stream(large, 32, 4096 * mib), sum_of(rails), 0.9);
  trial.check_time("a small message meanwhile", trial.longest_small_message(), 160ms);
}

TEST_CASE("the lab's shaped rails add up") {
  const auto megabits = GENERATE(std::vector{8.0}, std::vector{8.0, 8.0, 8.0}, std::vector{16.0, 8.0, 4.0},
                                 std::vector{4.0, 8.0, 16.0}, std::vector{60.0, 60.0, 60.0});
  const Clock::duration jitter = GENERATE(2ms, 20ms);
  Rails rails;
  for (const double each : megabits) {
    rails.push_back(
        {.gigabits = each / 1000, .latency = 500us, .jitter = jitter, .claimed_gigabits = 10, .is_shaped = true});
  }
  Trial trial(rails, either_verb());
  trial.set_polling(500us, 500us);
  const auto five_seconds = static_cast<std::size_t>(sum_of(rails) * 1000 * 5 / 8) * mib;
  trial.check_rate(fmt::format("8 x 1 MiB, jitter of {} ms", jitter / 1ms), trial.stream(mib, 8, five_seconds),
                   sum_of(rails), 0.85);
  trial.check_time("a small message meanwhile", trial.longest_small_message(), 400ms);
}

TEST_CASE("a rail that is far slower, and says so, costs a lone message two round trips at most") {
  const Rails rails =
      in_either_order({{.gigabits = 200, .claimed_gigabits = 200}, {.gigabits = 1, .claimed_gigabits = 1}});
  // It can gain only 3 us, which does not make up for the round trips in which the other rail's new window opens.
  check_lone_messages(rails, either_verb(), mib, 20us);
}

TEST_CASE("one link is kept full") {
  const Rails rails{GENERATE(Rail{200}, Rail{25, 15us}, Rail{1, 50us})};
  Trial trial(rails, either_verb());
  trial.check_rate("32 x 64 KiB", trial.stream(64 * kib, 32, 32 * mib), sum_of(rails), 0.95);
  trial.check_rate("8 x 1 MiB", trial.stream(mib, 8, 128 * mib), sum_of(rails), 0.95);
}

TEST_CASE("a slow rail that carries the small messages is not filled with bulk data") {
  Trial trial({{25}, {200}}, either_verb());
  trial.stream(large, 4, 256 * mib);
  trial.check_time("a small message beside 4 x 16 MiB", trial.longest_small_message(), 500us);
}

}  // namespace
}  // namespace sim::speed
