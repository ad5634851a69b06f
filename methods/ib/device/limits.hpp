// What an HCA can do, cut down to what the method uses.
#pragma once

#include <cstddef>

#include "ib/device/quirks.hpp"

namespace bmi::ib {

/// This fills a work request of 256 bytes on mlx5, which is the most that its quickest way to send takes.
inline constexpr std::uint32_t max_inline_bytes = 220;
/// With these a work request still fits the same.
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
