// The sizes that both forms of the suite try.
#pragma once

#include <array>

#include "conformance/harness.hpp"

namespace conformance {

/// Where the core or some method changes its way of moving a message.
inline constexpr auto thresholds =
    std::to_array<std::size_t>({1, kib, 2 * kib, 4 * kib, 8 * kib, 16 * kib, 32 * kib, 64 * kib, 128 * kib, mib});

struct ListShape {
  std::size_t size;
  std::size_t sent_pieces;
  std::size_t room_pieces;
};

inline constexpr auto list_shapes = std::to_array<ListShape>({{900, 7, 3},
                                                              {12 * kib, 4096, 1},
                                                              {200 * kib, 1, 4096},
                                                              {200 * kib, 4096, 2},
                                                              {mib, 40, 70},
                                                              {3 * mib, 2, 500},
                                                              {3 * mib, 700, 1},
                                                              {6 * mib, 4096, 4096}});

}  // namespace conformance
