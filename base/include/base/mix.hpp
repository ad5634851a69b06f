#pragma once

#include <cstdint>

namespace base {

/// The finalizer of SplitMix64: each bit of the result depends on all of `bits`, and no two give the same.
/// The stored format of pfs depends on its values.
[[nodiscard]] constexpr std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

static_assert(mix(1) == 0x5692161d100b05e5U);

}  // namespace base
