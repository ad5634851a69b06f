#include <bmi/options.hpp>
#include <catch2/catch.hpp>
#include <cstdlib>

#include "support/must.hpp"

TEST_CASE("the environment overrides options, unless the program says not to") {
  setenv("BMI_TIMEOUT", "7s", 1);
  const auto obeying = bmi::with_environment({});
  const auto ignoring = bmi::with_environment({.use_environment = false});
  unsetenv("BMI_TIMEOUT");
  CHECK(test::must(obeying).timeout == std::chrono::seconds(7));
  CHECK(test::must(ignoring).timeout == bmi::Options{}.timeout);
}
