#pragma once

#include <bmi/memory.hpp>
#include <vector>

namespace base {

/// Owns a private mapping of zeros. Unlike the heap's memory, it goes back to the kernel when it ends.
class Pages {
 public:
  Pages() = default;
  [[nodiscard]] static bmi::Result<Pages> map(std::size_t size);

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

/// Gives the kernel the whole pages inside a block of the heap that is about to be freed. Between
/// blocks that last, free() alone would keep them.
void discard_pages(bmi::Bytes block);

/// Frees `buffer`, pages and all, if it is empty.
void give_back(std::vector<std::byte>& buffer);

}  // namespace base
