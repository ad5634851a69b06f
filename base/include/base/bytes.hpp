#pragma once

#include <bmi/types.hpp>
#include <cstring>

namespace base {

/// As memcpy, which costs a small message more to call than to run. An empty span may be null.
inline void copy_bytes(std::byte* to, bmi::ConstBytes from) {
  const std::size_t size = from.size();
  const auto copy_both_ends = [&](std::size_t width) {
    std::memcpy(to, from.data(), width);
    std::memcpy(to + size - width, from.data() + size - width, width);
  };
  if (size - 8 <= 8) {
    copy_both_ends(8);
  } else if (size - 16 <= 16) {
    copy_both_ends(16);
  } else if (size > 0) {
    std::memcpy(to, from.data(), size);
  }
}

}  // namespace base
