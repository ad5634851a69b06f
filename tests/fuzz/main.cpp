// Under libFuzzer, BMI_FUZZ names the target. In any other build, this replays each target's corpus:
//
//   bmi-fuzz CORPUS_FOLDER
#include <array>

#include "fuzz/fuzz.hpp"
#include "support/process.hpp"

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
                                                {"replies", fuzz::replies}});

}  // namespace

#ifdef WITH_LIBFUZZER

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) {
  static const char* const name = std::getenv("BMI_FUZZ");
  static const auto* const target = std::ranges::find(targets, name != nullptr ? name : "", &Target::name);
  fuzz::check(target != targets.end());
  target->run(fuzz::Input({data, size}));
  return 0;
}

#else

int main(int argc, char** argv) try {
  fuzz::check(argc == 2);
  for (const Target& target : targets) {
    std::size_t count = 0;
    for (const auto& file : std::filesystem::directory_iterator(std::filesystem::path(argv[1]) / target.name)) {
      const std::string input = test::read_file(file.path());
      (void)std::fprintf(stderr, "%s\n", file.path().c_str());
      target.run(fuzz::Input(std::as_bytes(std::span(input))));
      ++count;
    }
    fuzz::check(count > 0);
  }
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "bmi-fuzz: %s\n", error.what());
  return 1;
}

#endif
