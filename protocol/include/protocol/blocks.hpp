// An object, on a disk and on the wire, is a row of slots: a block of data, then its checksum.
// Only the last block may be short.
#pragma once

#include <base/mix.hpp>
#include <bmi/types.hpp>
#include <optional>
#include <protocol/ids.hpp>

namespace pfs::protocol {

inline constexpr std::size_t block_bytes = std::size_t{64} << 10U;
inline constexpr std::size_t checksum_bytes = 4;
inline constexpr std::size_t slot_bytes = block_bytes + checksum_bytes;
/// The most blocks that one request moves.
inline constexpr std::size_t chunk_blocks = 8;
inline constexpr std::size_t chunk_bytes = chunk_blocks * block_bytes;
/// So that an object's length with its checksums fits an off_t.
inline constexpr std::uint64_t max_object_blocks = max_file_bytes / slot_bytes;

struct BlockAddress {
  SegmentId segment{};
  std::uint16_t column = 0;
  std::uint64_t block = 0;

  static auto fields(auto& m) { return std::tie(m.segment, m.column, m.block); }
};

[[nodiscard]] constexpr std::uint64_t blocks_in(std::uint64_t data_bytes) {
  return data_bytes / block_bytes + (data_bytes % block_bytes != 0 ? 1 : 0);
}
[[nodiscard]] constexpr std::uint64_t with_checksums(std::uint64_t data_bytes) {
  return data_bytes + blocks_in(data_bytes) * checksum_bytes;
}

[[nodiscard]] std::uint32_t crc32c(bmi::ConstBytes data, std::uint32_t so_far = 0);
/// The CRC32C of two runs of bytes, one after the other, from that of each.
[[nodiscard]] std::uint32_t join_crcs(std::uint32_t first, std::uint32_t second, std::size_t second_bytes);

// A checksum covers the block's address too, so that good data in the wrong place fails. An object's
// digest is the sum of its blocks' terms, which may come in any order.

[[nodiscard]] std::uint32_t block_checksum(const BlockAddress& address, std::uint32_t data_crc);
[[nodiscard]] std::uint64_t term_of(std::uint64_t block, std::uint32_t checksum);
/// Fills in the last four bytes of `slot`, and returns the block's term.
std::uint64_t close_slot(const BlockAddress& address, bmi::Bytes slot);
/// The block's term, unless the checksum is wrong or the slot holds no data.
[[nodiscard]] std::optional<std::uint64_t> check_slot(const BlockAddress& address, bmi::ConstBytes slot);

/// As its file is named.
[[nodiscard]] std::string to_string(const ObjectId& object);

using base::mix;

}  // namespace pfs::protocol
