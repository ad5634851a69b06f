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

TEST_CASE("the fabric's options are read in decimal or hexadecimal, and auto restores their defaults") {
  bmi::Options options;
  test::must(set_option(options, "traffic_class", GENERATE("106", "0x6a", " 0X6A ")));
  test::must(set_option(options, "service_level", "15"));
  test::must(set_option(options, "links_per_rail", "8"));
  CHECK(options.traffic_class == 106);
  CHECK(options.service_level == 15);
  CHECK(options.links_per_rail == 8);

  setenv("BMI_TRAFFIC_CLASS", "0", 1);
  setenv("BMI_SERVICE_LEVEL", "auto", 1);
  setenv("BMI_LINKS_PER_RAIL", "Auto", 1);
  const auto overridden = bmi::with_environment(options);
  for (const char* variable : {"BMI_TRAFFIC_CLASS", "BMI_SERVICE_LEVEL", "BMI_LINKS_PER_RAIL"}) unsetenv(variable);
  CHECK(test::must(overridden).traffic_class == 0);
  CHECK(!test::must(overridden).service_level);
  CHECK(test::must(overridden).links_per_rail == 0);
}

TEST_CASE("a fabric's option that is out of range is refused with its range") {
  const auto [name, value, range] = GENERATE(table<std::string, std::string, std::string>({
      {"traffic_class", "256", "0 to 255"},
      {"traffic_class", "0x100", "0 to 255"},
      {"traffic_class", "-1", "0 to 255"},
      {"traffic_class", "0x", "0 to 255"},
      {"traffic_class", "6a", "0 to 255"},
      {"traffic_class", "", "0 to 255"},
      {"service_level", "16", "0 to 15"},
      {"links_per_rail", "0", "1 to 8"},
      {"links_per_rail", "9", "1 to 8"},
      {"links_per_rail", "2.5", "1 to 8"},
  }));
  bmi::Options options;
  CHECK_THAT(test::error_of(set_option(options, name, value)).message, Catch::Contains(range));
}

TEST_CASE("the fabric's options are checked when a program sets their fields") {
  CHECK_THAT(test::error_of(bmi::with_environment({.service_level = 16})).message, Catch::Contains("service_level"));
  CHECK_THAT(test::error_of(bmi::with_environment({.links_per_rail = 9})).message, Catch::Contains("links_per_rail"));
}
