// How every program tells its options from its operands.
#include <base/program.hpp>
#include <catch2/catch.hpp>

namespace {

using Strings = std::vector<std::string>;

struct CommandLine {
  explicit CommandLine(std::vector<const char*> words) {
    namespace po = boost::program_options;
    base::Program program("program", "", "");
    auto add = program.add_options();
    add("recursive,r", po::bool_switch(&recursive), "");
    add("size,s", po::value(&size), "");
    add("exclude", po::value(&excluded), "");
    words.insert(words.begin(), "program");
    status = program.parse(static_cast<int>(words.size()), words.data());
    operands = program.operands();
    verbosity = program.verbosity();
  }

  std::optional<base::Exit> status;
  bool recursive = false;
  std::string size;
  Strings excluded;
  Strings operands;
  int verbosity = 0;
};

}  // namespace

TEST_CASE("options may stand anywhere among the operands") {
  const CommandLine line({"a", "-v", "-", "--exclude", "x", "", "-vr", "b", "--exclude=y", "c"});
  CHECK(!line.status);
  CHECK(line.operands == Strings{"a", "-", "", "b", "c"});
  CHECK(line.excluded == Strings{"x", "y"});
  CHECK(line.recursive);
  CHECK(line.verbosity == 2);
}

TEST_CASE("an option's value is joined to it, or is the next word") {
  using Words = std::vector<const char*>;
  const CommandLine line(GENERATE(Words{"-s", "rs", "a"}, Words{"-srs", "a"}, Words{"-rs", "rs", "a"},
                                  Words{"-rsrs", "a"}, Words{"--size", "rs", "a"}, Words{"--size=rs", "a"}));
  CHECK(!line.status);
  CHECK(line.size == "rs");
  CHECK(line.operands == Strings{"a"});
}

TEST_CASE("every word after -- is an operand, unless the -- is a value") {
  const CommandLine line({"a", "--exclude", "--", "--exclude", "-x", "--", "-r", "--", "--size"});
  CHECK(!line.status);
  CHECK(line.excluded == Strings{"--", "-x"});
  CHECK(line.operands == Strings{"a", "-r", "--", "--size"});
  CHECK(!line.recursive);
}

TEST_CASE("a wrong command line is a usage error") {
  using Words = std::vector<const char*>;
  const CommandLine line(GENERATE(Words{"a", "-s"}, Words{"-s", "-r", "a"}, Words{"-x"}, Words{"-rx"}, Words{"--rec"},
                                  Words{"--recursive=1"}, Words{"--size=", "a"}, Words{"-s1", "a", "-s2"}));
  CHECK(line.status == base::Exit::usage);
}
