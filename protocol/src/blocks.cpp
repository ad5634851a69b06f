#include <fmt/format.h>
#include <isa-l/crc.h>

#include <array>
#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

namespace pfs::protocol {
namespace {

// A CRC is a remainder of polynomials over GF(2), with the lowest power in the highest bit.
constexpr std::uint32_t castagnoli = 0x82f63b78;
constexpr std::uint32_t x_to_the_0 = 0x80000000;
constexpr std::uint32_t x_to_the_8 = x_to_the_0 >> 8U;

std::uint32_t multiply(std::uint32_t one, std::uint32_t other) {
  std::uint32_t product = 0;
  for (; one != 0; one <<= 1U) {
    if ((one & x_to_the_0) != 0) product ^= other;
    other = (other >> 1U) ^ ((other & 1U) != 0 ? castagnoli : 0);
  }
  return product;
}

std::uint32_t checksum_of(const BlockAddress& address, ConstBytes data) {
  return block_checksum(address, crc32c(data));
}

}  // namespace

// Each byte that follows the first run multiplies its remainder by x^8.
std::uint32_t join_crcs(std::uint32_t first, std::uint32_t second, std::size_t second_bytes) {
  for (std::uint32_t power = x_to_the_8; second_bytes != 0; second_bytes >>= 1U) {
    if ((second_bytes & 1U) != 0) first = multiply(first, power);
    power = multiply(power, power);
  }
  return first ^ second;
}

std::uint32_t block_checksum(const BlockAddress& address, std::uint32_t data_crc) {
  std::array<std::byte, sizeof address> place{};
  return crc32c(std::span(place).first(encode(address, place)), data_crc);
}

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

std::string to_string(const ObjectId& object) {
  const std::string name = fmt::format("{:016x}", static_cast<std::uint64_t>(object.segment));
  return object.generation == 0 ? name : fmt::format("{}-{}", name, object.generation);
}

}  // namespace pfs::protocol
