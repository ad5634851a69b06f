#include "conformance/lists.hpp"

#include <algorithm>

namespace conformance {

std::vector<std::byte> blank(std::size_t size) { return std::vector<std::byte>(size, guard); }

void wipe(bmi::Bytes memory) { std::ranges::fill(memory, guard); }

std::vector<bmi::Bytes> scatter(std::vector<std::byte>& memory, std::size_t size, std::size_t count,
                                std::mt19937& random) {
  memory.assign(size + 8 * count, guard);
  std::vector<std::size_t> cuts{0, size};
  while (cuts.size() <= count) cuts.push_back(random() % 8 == 0 ? cuts.back() : random() % (size + 1));
  std::ranges::sort(cuts);
  std::vector<bmi::Bytes> pieces;
  std::size_t gaps = 0;
  for (std::size_t index = 0; index < count; ++index) {
    gaps += random() % 4 == 0 ? 0 : 1 + random() % 8;
    pieces.push_back(std::span(memory).subspan(cuts[index] + gaps, cuts[index + 1] - cuts[index]));
  }
  return pieces;
}

void deal(bmi::ConstBytes message, const std::vector<bmi::Bytes>& pieces) {
  for (const bmi::Bytes piece : pieces) {
    const std::size_t size = std::min(piece.size(), message.size());
    std::ranges::copy(message.first(size), piece.begin());
    message = message.subspan(size);
  }
}

}  // namespace conformance
