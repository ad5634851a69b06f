#include <base/ip.hpp>
#include <bmi/address.hpp>
#include <catch2/catch.hpp>

#include "support/must.hpp"

TEST_CASE("addresses read the same however they are typed") {
  const auto text = GENERATE("ib://node1:3335,tcp://[fd00::1]", " IB://node1:3335 ,\tTCP://[fd00::1]/\r\n",
                             "ib://node1:3335 tcp-ib://[fd00::1],");
  CHECK(bmi::to_string(test::must(bmi::parse_addresses(text))) == "ib://node1:3335,tcp://[fd00::1]");
}

TEST_CASE("addresses are read as they stand in OrangeFS's files") {
  const auto [text, read] = GENERATE(table<std::string, std::string>({
      {"tcp://node1:3334/orangefs", "tcp://node1:3334"},
      {"ib://node1-ib:3335/pvfs2-fs/,tcp://[fd00::1]:3334/pvfs2-fs", "ib://node1-ib:3335,tcp://[fd00::1]:3334"},
      {"mx://node1:0:3,gm://node1:6,tcp://node1:3334", "mx://node1:3,gm://node1:6,tcp://node1:3334"},
  }));
  CHECK(bmi::to_string(test::must(bmi::parse_addresses(text))) == read);
}

TEST_CASE("a wrong address is refused with its cause") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({{"", "no address"},
                                                                       {"node1:3334", "write it like"},
                                                                       {"tcp://", "the host must"},
                                                                       {"tcp://a\x1b", "a\\x1b"},
                                                                       {"tcp://::1", "brackets"},
                                                                       {"tcp://[::1", "not closed"},
                                                                       {"tcp://[::1]3", "port"},
                                                                       {"tcp://a:", "port"},
                                                                       {"tcp://a/3334", "follow the port"},
                                                                       {"tcp://a:1/fs/dir", "one name"},
                                                                       {"tcp://10.1.0.0@24", "range of hosts"},
                                                                       {"tcp://10.1.*", "range of hosts"},
                                                                       {"tcp://n[1-4]:3334", "list of hosts"},
                                                                       {"tcp://a:65536", "port"}}));
  const auto error = test::error_of(bmi::parse_addresses(text));
  CHECK(error.code == bmi::Errc::invalid_argument);
  CHECK_THAT(error.message, Catch::Contains(cause));
}

TEST_CASE("subnets are compared bit by bit, within one family") {
  const auto ip = [](const char* text) { return base::SocketAddress::parse(text).value(); };
  CHECK(ip("10.1.2.3").same_subnet(ip("10.1.3.3"), 23));
  CHECK_FALSE(ip("10.1.2.3").same_subnet(ip("10.1.3.3"), 24));
  CHECK_FALSE(ip("10.1.2.3").same_subnet(ip("fd00::1"), 0));
  CHECK(ip("::ffff:10.1.2.3").same_host(ip("10.1.2.3")));
}

TEST_CASE("a name means loopback by a whole label, and not by a part of one") {
  for (const char* const host : {"127.0.1.1", "::1", "localhost", "LocalHost.", "localhost.localdomain",
                                 "localhost6.localdomain6", "ip6-localhost", "ip6-loopback", "node1.localhost"}) {
    CAPTURE(host);
    CHECK(base::means_loopback(host));
  }
  for (const char* const host : {"", "10.0.0.1", "notlocalhost.example.com", "localhost-gw", "node1.notlocalhost",
                                 "node1.localhost.example.com"}) {
    CAPTURE(host);
    CHECK_FALSE(base::means_loopback(host));
  }
}
