// What an HCA can do, cut down to what the method uses.
#pragma once

#include <cstddef>

#include "ib/device/quirks.hpp"

namespace bmi::ib {

/// With these a work request still fits the 256 bytes that an inline send needs on mlx5.
inline constexpr std::size_t max_scatter_entries = 12;

struct DeviceLimits {
  bool iwarp = false;
  Quirks quirks;
  std::uint32_t queue_depth = 0;
  std::uint32_t completions = 0;
  std::uint32_t shared_receives = 0;  ///< 0 without a shared receive queue.
  std::uint32_t write_entries = 0;
  std::uint32_t read_entries = 0;
  std::uint8_t reads = 0;  ///< Outstanding at once on one link.
};

}  // namespace bmi::ib
