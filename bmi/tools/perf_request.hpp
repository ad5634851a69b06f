// What a run is to do, and the bytes that it moves.
#pragma once

#include <base/pages.hpp>
#include <boost/endian/arithmetic.hpp>

namespace perf {

enum class Pattern : std::uint8_t { stream, ping_pong, get, put };

/// What a client asks of the listener, as an unexpected message whose tag numbers the run.
struct Request {
  static constexpr std::uint32_t this_version = 2;
  static constexpr std::uint64_t max_window = 65536;
  static constexpr std::uint64_t max_memory_bytes = std::uint64_t{8} << 30U;

  boost::endian::little_uint32_t version{this_version};
  Pattern pattern = Pattern::stream;
  std::uint8_t reverse = 0;
  std::uint8_t verify = 0;
  boost::endian::little_uint64_t size{0};
  boost::endian::little_uint64_t window{1};
  boost::endian::little_uint64_t iterations{1};
  boost::endian::little_uint64_t seed{0};  ///< Unless 0, each message has a size of its own, up to `size`.

  [[nodiscard]] bmi::Result<void> check() const;
  /// Checked messages each need a buffer of their own. Others share one, as a hot buffer is the usual case.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// That much ordinary memory, which libbmi has not been told of, with every page present.
  [[nodiscard]] bmi::Result<base::Pages> allocate() const;
  [[nodiscard]] std::size_t size_of(std::uint64_t message) const;
  [[nodiscard]] bool is_ping_pong() const { return pattern == Pattern::ping_pong; }
};

/// Some processors copy several times slower between buffers whose offsets in a page differ slightly.
[[nodiscard]] std::size_t whole_pages(std::size_t bytes);

/// Under --verify, each message has bytes of its own.
void fill_message(bmi::Bytes bytes, std::uint64_t message);
[[nodiscard]] bool holds_message(bmi::Bytes bytes, std::uint64_t message);

}  // namespace perf
