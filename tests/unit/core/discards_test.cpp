#include "channel/discards.hpp"

#include <catch2/catch.hpp>
#include <random>

namespace parts {

TEST_CASE("discards count as a table would, in as few runs as can be") {
  std::mt19937 random(1);
  bmi::core::Discards discards;
  std::array<unsigned, 24> model{};
  const auto tag_at = [&](std::size_t index) {
    return bmi::Tag{static_cast<std::uint64_t>(bmi::max_tag) - (model.size() - 1) + index};
  };
  for (int step = 0; step < 5000; ++step) {
    const std::size_t index = random() % model.size();
    REQUIRE(discards.has(tag_at(index)) == (model[index] > 0));
    if (model[index] > 0 && random() % 3 != 0) {
      discards.remove(tag_at(index));
      --model[index];
    } else {
      discards.add(tag_at(index));
      ++model[index];
    }
    std::size_t runs = 0;
    for (std::size_t at = 0; at < model.size(); ++at) {
      if (model[at] > 0 && (at == 0 || model[at] != model[at - 1])) ++runs;
    }
    REQUIRE(discards.runs() == runs);
  }
}

TEST_CASE("discards of tags in a row take one run") {
  bmi::core::Discards discards;
  for (std::uint64_t tag = 0; tag < 100'000; ++tag) discards.add(bmi::Tag{tag});
  CHECK(discards.runs() == 1);
  CHECK(discards.lowest() == bmi::Tag{0});
  CHECK_FALSE(discards.has(bmi::Tag{100'000}));
}

}  // namespace parts
