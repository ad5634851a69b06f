#include "support/pattern.hpp"

#include <cstring>

namespace test {
namespace {

std::uint64_t word_at(std::size_t offset, std::uint64_t seed) {
  const std::uint64_t mixed = (offset + 1 + (seed + 1) * 0xd1342543de82ef95) * 0x9e3779b97f4a7c15;
  return mixed ^ (mixed >> 29);
}

}  // namespace

void fill(bmi::Bytes bytes, std::uint64_t seed) {
  std::size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) {
    const auto word = word_at(at, seed);
    std::memcpy(&bytes[at], &word, 8);
  }
  const auto last = word_at(at, seed);
  if (at < bytes.size()) std::memcpy(&bytes[at], &last, bytes.size() - at);
}

bool holds(bmi::ConstBytes bytes, std::uint64_t seed) {
  std::size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) {
    const auto word = word_at(at, seed);
    if (std::memcmp(&bytes[at], &word, 8) != 0) return false;
  }
  const auto last = word_at(at, seed);
  return at == bytes.size() || std::memcmp(&bytes[at], &last, bytes.size() - at) == 0;
}

std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed) {
  std::vector<std::byte> bytes(size);
  fill(bytes, seed);
  return bytes;
}

}  // namespace test
