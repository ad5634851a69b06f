// Memory that is never touched, and is freed when an allocation fails, so that there is some to clean up with.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace bmi::core {

class MemoryReserve {
 public:
  void refill() {
    if (!block_) block_.reset(new (std::nothrow) std::byte[bytes]);
  }
  void release() { block_.reset(); }

  /// Runs `step`, and runs it again on the reserve if memory runs out. So `step` must be safe to repeat.
  template <class Step>
  void run_with_retry(Step step) {
    try {
      step();
    } catch (const std::bad_alloc&) {
      release();
      step();
    }
  }

 private:
  /// Above the size at which malloc maps a block by itself, and so returns it to the system.
  static constexpr std::size_t bytes = std::size_t{512} << 10U;

  std::unique_ptr<std::byte[]> block_;
};

}  // namespace bmi::core
