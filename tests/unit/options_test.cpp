#include <base/device_list.hpp>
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

TEST_CASE("`interfaces` is read as NCCL reads NCCL_SOCKET_IFNAME, but cuts no number in two") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"*", "eth1 eth1.7 eth10 ens1f0 docker0 "},
      {"eth", "eth1 eth1.7 eth10 "},
      {"eth1,ens1", "eth1 eth1.7 ens1f0 "},
      {"=eth1,ens1", "eth1 "},
      {"=eth1:0", "eth1 "},
      {"^docker,eth1", "eth10 ens1f0 "},
      {"^=eth1,docker", "eth1.7 eth10 ens1f0 docker0 "},
      {"10.0.2.0/23", "eth1.7 eth10 "},
  }));
  const base::DeviceList list = test::must(base::DeviceList::parse_interfaces(text));
  std::string selected;
  int subnet = 0;
  for (const std::string name : {"eth1", "eth1.7", "eth10", "ens1f0", "docker0"}) {
    ++subnet;
    const auto address = base::SocketAddress::parse("10.0." + std::to_string(subnet) + ".1");
    if (list.selects({name, address.value()})) selected += name + " ";
  }
  CHECK(selected == expected);
}

TEST_CASE("a malformed `interfaces` is refused as it is set") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>(
      {{"eth0,^eth1", "sign"}, {"10.0.0.0/33", "prefix length"}, {"0002:c903:0000:00a2", "GUID"}}));
  bmi::Options options;
  CHECK_THAT(test::error_of(set_option(options, "interfaces", text)).message, Catch::Contains(cause));
}
