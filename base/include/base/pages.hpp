#pragma once

#include <unistd.h>

#include <bmi/memory.hpp>

namespace base {

[[nodiscard]] inline std::size_t page_bytes() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

/// Owns a private mapping of zeros. Unlike the heap's memory, it goes back to the kernel when it ends.
class Pages {
 public:
  Pages() = default;
  [[nodiscard]] static bmi::Result<Pages> map(std::size_t size);
  /// Starts on a huge page, and asks for transparent ones. Touching one byte may then make 2 MiB resident.
  [[nodiscard]] static bmi::Result<Pages> map_huge(std::size_t size);

  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Pages();

  [[nodiscard]] bmi::Bytes bytes() const { return bytes_; }
  /// Leaves the memory mapped.
  bmi::Bytes release() { return std::exchange(bytes_, {}); }

 private:
  bmi::Bytes bytes_;
};

}  // namespace base
