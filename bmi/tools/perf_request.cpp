#include "perf_request.hpp"

#include <base/fail.hpp>
#include <boost/align/align_up.hpp>
#include <cstring>

namespace perf {
namespace {

constexpr std::size_t page_bytes = 4096;

std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  const std::uint64_t product = (a * 0xd1342543de82ef95 + b + 1) * 0x9e3779b97f4a7c15;
  return (product ^ (product >> 32U)) * 0xbf58476d1ce4e5b9 >> 8U;
}

/// Calls `visit(place, expected, size)` for each word of a checked message while it returns true.
template <class Visit>
bool each_word(bmi::Bytes bytes, std::uint64_t message, Visit visit) {
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    const boost::endian::little_uint64_t word = mix(message, at);
    if (!visit(&bytes[at], word.data(), std::min<std::size_t>(8, bytes.size() - at))) return false;
  }
  return true;
}

}  // namespace

bmi::Result<void> Request::check() const {
  if (version != this_version) return bmi::Error{bmi::Errc::version, "the two ends run different versions of bmi-perf"};
  if (pattern > Pattern::put) return bmi::Error{bmi::Errc::protocol, "there is no such test"};
  if (window < 1 || window > max_window)
    return base::fail(bmi::Errc::invalid_argument, "--window goes from 1 to {}", max_window);
  if (iterations < 1) return bmi::Error{bmi::Errc::invalid_argument, "--iterations must be 1 or more"};
  if (size > max_memory_bytes || memory_bytes() > max_memory_bytes) {
    return bmi::Error{bmi::Errc::invalid_argument,
                      "the run needs more than 8 GiB of buffers; lower --size or --window"};
  }
  return {};
}

std::size_t Request::memory_bytes() const {
  if (is_ping_pong()) return whole_pages(size) + size;
  return size * (verify != 0 ? std::min(window, iterations).value() : 1);
}

bmi::Result<base::Pages> Request::allocate() const {
  auto memory = base::Pages::map(memory_bytes());
  if (memory) std::ranges::fill(memory->bytes(), std::byte{1});
  return memory;
}

std::size_t Request::size_of(std::uint64_t message) const {
  return seed == 0 ? size.value() : mix(seed, message) % (size + 1);
}

std::size_t whole_pages(std::size_t bytes) { return boost::alignment::align_up(bytes, page_bytes); }

void fill_message(bmi::Bytes bytes, std::uint64_t message) { each_word(bytes, message, std::memcpy); }

bool holds_message(bmi::Bytes bytes, std::uint64_t message) {
  const auto same = [](const void* a, const void* b, std::size_t size) { return std::memcmp(a, b, size) == 0; };
  return each_word(bytes, message, same);
}

}  // namespace perf
