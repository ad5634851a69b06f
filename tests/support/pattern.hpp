// Seeded bytes in which a misplaced or stale run shows.
#pragma once

#include <bmi/types.hpp>
#include <vector>

namespace test {

void fill(bmi::Bytes bytes, std::uint64_t seed);
[[nodiscard]] bool holds(bmi::ConstBytes bytes, std::uint64_t seed);
[[nodiscard]] std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed);

}  // namespace test
