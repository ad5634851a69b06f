// The fuzz targets. Each takes any bytes, and must neither crash nor break a check.
#pragma once

#include <algorithm>
#include <bmi/types.hpp>
#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string_view>

namespace fuzz {

using bmi::Bytes;
using bmi::ConstBytes;

/// Hands out an input's bytes, and then zeros.
class Input {
 public:
  explicit Input(ConstBytes bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }
  ConstBytes bytes(std::size_t most) {
    const ConstBytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  ConstBytes rest() { return bytes(rest_.size()); }
  std::uint8_t byte() { return empty() ? std::uint8_t{0} : static_cast<std::uint8_t>(bytes(1).front()); }
  std::size_t below(std::size_t bound) { return byte() % bound; }
  /// Two bytes make a number of any magnitude.
  std::uint64_t number() {
    const std::uint64_t digits = byte();
    const std::uint8_t scale = byte();
    return (digits << (scale % 64U)) - scale / 128U;
  }
  /// Up to 255 bytes.
  ConstBytes chunk() { return bytes(byte()); }

 private:
  ConstBytes rest_;
};

inline std::string_view as_text(ConstBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline void require(bool holds, std::source_location place = std::source_location::current()) {
  if (holds) return;
  (void)std::fprintf(stderr, "%s:%u: a check failed\n", place.file_name(), place.line());
  std::abort();
}

void handshake(Input input);
void frames(Input input);
void tcp_units(Input input);
void addresses(Input input);
void sizes(Input input);
void selectors(Input input);
void config(Input input);
void requests(Input input);
void replies(Input input);
void stored(Input input);
void words(Input input);

}  // namespace fuzz
