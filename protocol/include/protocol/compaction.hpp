// What is worth compacting. The keeper judges a whole file by it, and the compactor each part.
#pragma once

#include <cstdint>

namespace pfs::protocol {

/// If no segment of a file is so, the file takes at most a quarter more room than its data.
[[nodiscard]] constexpr bool is_wasteful(std::uint64_t bytes, std::uint64_t live_bytes) {
  return bytes > live_bytes && bytes - live_bytes > live_bytes / 4;
}

/// Whether reading so many bytes in order takes more requests than it should.
[[nodiscard]] constexpr bool is_fragmented(std::uint64_t extents, std::uint64_t bytes) {
  return extents > 32 + bytes / (std::uint64_t{256} << 10U);
}

}  // namespace pfs::protocol
