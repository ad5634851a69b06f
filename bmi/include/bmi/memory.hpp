// Memory that adapters can use without registering it again. Any other memory works too.
// All of this is process-wide, and safe from any thread. None of it throws.
#pragma once

#include <bmi/result.hpp>
#include <bmi/types.hpp>
#include <memory>

namespace bmi {

/// Memory from the library's pool, which takes it back when the Buffer ends.
class BMI_EXPORT Buffer {
 public:
  /// The contents are unspecified. A buffer of a page or more is page-aligned.
  static Result<Buffer> allocate(std::size_t size);

  Buffer() = default;
  [[nodiscard]] Bytes bytes() const { return {data_.get(), data_ ? data_.get_deleter().size : 0}; }

 private:
  struct Release {
    std::size_t size;
    void operator()(std::byte* data) const noexcept;
  };
  std::unique_ptr<std::byte, Release> data_;
};

/// The caller's promise that `memory` keeps its pages, neither unmapped nor discarded, while the
/// Registration lives. It must outlive every operation on that memory.
class BMI_EXPORT Registration {
 public:
  /// Fails if `memory` is empty or overlaps the pool or another Registration.
  static Result<Registration> create(ConstBytes memory);

  Registration() = default;

 private:
  struct Release {
    void operator()(const std::byte* data) const noexcept;
  };
  std::unique_ptr<const std::byte, Release> data_;
};

}  // namespace bmi
