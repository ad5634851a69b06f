#include <base/text.hpp>
#include <catch2/catch.hpp>

#include "support/must.hpp"

TEST_CASE("sizes are powers of two in every spelling") {
  CHECK(test::must(base::parse_size(GENERATE("65536", "64k", "64KiB", " 64 KB ", "0.0625M", "65536 B"))) == 65536);
}

TEST_CASE("what is not a size is refused") {
  CHECK_FALSE(base::parse_size(GENERATE("", "k", "-1", "1e3", "1.5", "1,5M", "nan", "4 ib", "99999999999T")));
}

TEST_CASE("a time needs its unit") {
  CHECK(test::must(base::parse_time(GENERATE("1500ms", "1.5 s", "0.025min"))) == std::chrono::milliseconds(1500));
  CHECK_FALSE(base::parse_time("30"));
}

TEST_CASE("printable text keeps letters and escapes what a terminal would obey") {
  CHECK(base::printable("na\xc3\xafve") == "na\xc3\xafve");
  CHECK(base::printable("a\x1b[2J\n") == "a\\x1b[2J\\x0a");
  CHECK(base::printable("\xc2\x9b\xff\xc3(") == "\\xc2\\x9b\\xff\\xc3(");
}
