#include <isa-l/crc.h>

#include <array>
#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

namespace pfs::protocol {
namespace {

std::uint32_t checksum_of(const BlockAddress& address, ConstBytes data) {
  std::array<std::byte, sizeof address> place{};
  return crc32c(std::span(place).first(encode(address, place)), crc32c(data));
}

}  // namespace

std::uint64_t term_of(std::uint64_t block, std::uint32_t checksum) { return mix(mix(block) + checksum); }

std::uint32_t crc32c(ConstBytes data, std::uint32_t so_far) {
  if (data.empty()) return so_far;
  // ISA-L only reads the buffer, and leaves the inversions to its caller.
  auto* const buffer = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(data.data()));
  return ~crc32_iscsi(buffer, static_cast<int>(data.size()), ~so_far);
}

std::uint64_t close_slot(const BlockAddress& address, Bytes slot) {
  const std::uint32_t checksum = checksum_of(address, slot.first(slot.size() - checksum_bytes));
  encode(checksum, slot.last(checksum_bytes));
  return term_of(address.block, checksum);
}

std::optional<std::uint64_t> check_slot(const BlockAddress& address, ConstBytes slot) {
  if (slot.size() <= checksum_bytes) return std::nullopt;
  const std::uint32_t checksum = checksum_of(address, slot.first(slot.size() - checksum_bytes));
  if (decode<std::uint32_t>(slot.last(checksum_bytes)) != checksum) return std::nullopt;
  return term_of(address.block, checksum);
}

}  // namespace pfs::protocol
