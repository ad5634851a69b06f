// Under libFuzzer, BMI_FUZZ names the target. In any other build, this replays each target's corpus,
// a file with one input to a line, in hexadecimal:
//
//   bmi-fuzz CORPUS_FOLDER
#include <array>
#include <boost/algorithm/hex.hpp>
#include <filesystem>
#include <fstream>

#include "fuzz/fuzz.hpp"

namespace {

struct Target {
  std::string_view name;
  void (*run)(fuzz::Input);
};

constexpr auto targets = std::to_array<Target>({{"handshake", fuzz::handshake},
                                                {"frames", fuzz::frames},
                                                {"tcp_units", fuzz::tcp_units},
                                                {"addresses", fuzz::addresses},
                                                {"sizes", fuzz::sizes},
                                                {"selectors", fuzz::selectors},
                                                {"config", fuzz::config},
                                                {"requests", fuzz::requests},
                                                {"replies", fuzz::replies},
                                                {"stored", fuzz::stored},
                                                {"words", fuzz::words}});

}  // namespace

#ifdef WITH_LIBFUZZER

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) {
  static const char* const name = std::getenv("BMI_FUZZ");
  static const auto* const target = std::ranges::find(targets, name != nullptr ? name : "", &Target::name);
  fuzz::require(target != targets.end());
  target->run(fuzz::Input({data, size}));
  return 0;
}

#else

int main(int argc, char** argv) try {
  fuzz::require(argc == 2);
  for (const Target& target : targets) {
    std::size_t count = 0;
    std::ifstream lines(std::filesystem::path(argv[1]) / target.name);
    for (std::string line; std::getline(lines, line);) {
      const std::string input = boost::algorithm::unhex(line);
      (void)std::fprintf(stderr, "%s, line %zu\n", std::string(target.name).c_str(), ++count);
      target.run(fuzz::Input(std::as_bytes(std::span(input))));
    }
    fuzz::require(count > 0);
  }
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "bmi-fuzz: %s\n", error.what());
  return 1;
}

#endif
