// The buffers that bodies and replies travel in.
#pragma once

#include <bmi/memory.hpp>
#include <mutex>
#include <protocol/envelope.hpp>

namespace pfs::protocol {

/// Grows a slab at a time and never shrinks, so an adapter registers each slab once. The buffer that came
/// back last goes out first, while it is still in a cache. Safe from any thread; it must outlive its leases.
class Pool {
 public:
  static constexpr std::size_t slab_buffers = 12;
  /// With the slack that it takes to put a chunk at any place in a page, and whole pages around it.
  static constexpr std::size_t padded_bytes = buffer_bytes + (std::size_t{12} << 10U);

  class Lease {
   public:
    Lease() = default;
    [[nodiscard]] Bytes bytes() const { return {data_.get(), data_ ? buffer_bytes : 0}; }
    /// As bytes(), with the slack after it. It starts on a page.
    [[nodiscard]] Bytes padded() const { return {data_.get(), data_ ? padded_bytes : 0}; }
    explicit operator bool() const { return data_ != nullptr; }

   private:
    friend Pool;
    struct Return {
      Pool* pool;
      void operator()(std::byte* data) const noexcept;
    };
    std::unique_ptr<std::byte, Return> data_;
  };

  Result<Lease> take();

 private:
  std::mutex mutex_;
  std::vector<bmi::Buffer> slabs_;
  std::vector<std::byte*> free_;
};

}  // namespace pfs::protocol
