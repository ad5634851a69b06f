// What the tcp method puts in its stream: units, each after a word that gives its kind and size.
#pragma once

#include <boost/endian/arithmetic.hpp>
#include <cstddef>

namespace bmi::tcp {

enum class UnitKind : std::uint8_t { frame = 1, write, probe, size_test };

struct UnitHeader {
  boost::endian::little_uint32_t kind_and_size;

  static UnitHeader of(UnitKind kind, std::size_t size) {
    return {static_cast<std::uint32_t>(size << 8U) | static_cast<std::uint8_t>(kind)};
  }
  [[nodiscard]] UnitKind kind() const { return static_cast<UnitKind>(kind_and_size & 0xffU); }
  [[nodiscard]] std::size_t size() const { return kind_and_size >> 8U; }
};

/// Stands between a write's header and its bytes.
struct WriteTarget {
  boost::endian::little_uint64_t key;
  boost::endian::little_uint64_t offset;
};

/// Starts a size test, and is followed by padding. Only the first unit in each direction is one.
struct SizeTestHead {
  UnitHeader header;
  boost::endian::little_uint64_t dialler;  ///< For a group's listener, which cannot see the hello behind the padding.
};

inline constexpr std::size_t max_frame_bytes = std::size_t{65} << 10U;

}  // namespace bmi::tcp
