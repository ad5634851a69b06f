// Lists of buffers with guard bytes between them.
#pragma once

#include <bmi/types.hpp>
#include <random>
#include <vector>

namespace conformance {

inline constexpr std::byte guard{0x5a};

/// That many guard bytes.
[[nodiscard]] std::vector<std::byte> blank(std::size_t size);
void wipe(bmi::Bytes memory);

/// Fills `memory` with `guard`, and cuts `size` bytes of it into `count` pieces: some empty, some touching, most
/// after a gap.
std::vector<bmi::Bytes> scatter(std::vector<std::byte>& memory, std::size_t size, std::size_t count,
                                std::mt19937& random);

/// Copies `message` into `pieces`, in order, as far as it reaches.
void deal(bmi::ConstBytes message, const std::vector<bmi::Bytes>& pieces);

}  // namespace conformance
