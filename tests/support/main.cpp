#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#include <cstdlib>

// NOLINTNEXTLINE(bugprone-exception-escape): an exception that Catch2 lets out fails the run, as it should.
int main(int argc, char** argv) {
  // Even when a test is run by hand, libbmi's default secret stays out of the real home.
  setenv("XDG_CONFIG_HOME", TEST_CONFIG_HOME, 1);
  return Catch::Session().run(argc, argv);
}
