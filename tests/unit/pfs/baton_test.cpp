#include <catch2/catch.hpp>
#include <future>
#include <rpc/baton.hpp>
#include <support/process.hpp>

using namespace std::chrono_literals;
using pfs::rpc::Baton;

TEST_CASE("a baton starts out held, and has one holder at a time") {
  Baton baton;
  CHECK_FALSE(baton.try_take());
  CHECK_FALSE(baton.summon_deputy());
  baton.lay_down();
  CHECK(baton.try_take());
  CHECK_FALSE(baton.try_take());
  baton.lay_down();
  REQUIRE(baton.summon_deputy());
  baton.await();
  CHECK_FALSE(baton.try_take());
}

TEST_CASE("the deputy leaves a held baton alone, and takes it unasked once it has lain for a while") {
  Baton baton;
  if (GENERATE(false, true)) {  // Whoever takes it first voids a summons.
    baton.lay_down();
    REQUIRE((baton.summon_deputy() && baton.try_take()));
  }
  auto taken_at = std::async(std::launch::async, [&] {
    baton.await();
    return std::chrono::steady_clock::now();
  });
  CHECK(taken_at.wait_for(6 * Baton::patience) == std::future_status::timeout);
  const auto laid_down_at = std::chrono::steady_clock::now();
  baton.lay_down();
  REQUIRE(taken_at.wait_for(test::patience) == std::future_status::ready);
  CHECK(taken_at.get() - laid_down_at >= Baton::patience);
  CHECK_FALSE(baton.try_take());
}
