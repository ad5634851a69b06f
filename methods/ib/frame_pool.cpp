#include "ib/frame_pool.hpp"

#include <sys/mman.h>

#include <base/fail.hpp>
#include <bit>

namespace bmi::ib {

void FramePool::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

// A link at full speed has a window of buffers in use each way.
std::size_t FramePool::first_slab_buffers() const {
  return std::min(2 * std::size_t{max_window} + slab_buffers / 2, policy_.limit_bytes / 32 / buffer_bytes);
}

Result<void> FramePool::grow(std::size_t least) {
  if (refusal_) return *refusal_;
  const std::size_t usual = slabs_.empty() ? first_slab_buffers() : std::min(first_slab_buffers(), slab_buffers);
  auto added = add_slab(std::max(least, usual));
  if (!added) refusal_ = added.error();
  return added;
}

Result<void> FramePool::add_slab(std::size_t count) {
  const std::size_t size = Range{0, count * buffer_bytes}.pages().size();
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return base::fail_errno(errno, "cannot allocate buffers for {}", device_.name());
  Slab slab{{static_cast<std::byte*>(start), Unmap{size}}, {}};
  madvise(start, size, MADV_DONTFORK);  // Or each fork would copy them.
  auto lease = device_.cache().reserve(device_, {slab.memory.get(), size}, {.local_write = true}, policy_);
  TRY(lease);
  slab.lease = std::move(*lease);
  free_.reserve(2 * std::bit_floor(buffers_.size() + size / buffer_bytes));  // Giving back never allocates.
  const Slab& kept = slabs_.emplace_back(std::move(slab));
  for (std::size_t offset = 0; offset < size; offset += buffer_bytes) {
    FrameBuffer& buffer = buffers_.emplace_back();
    buffer.data = kept.memory.get() + offset;
    buffer.key = kept.lease.keys().local;
    buffer.index = static_cast<std::uint32_t>(buffers_.size() - 1);
    free_.push_back(&buffer);
  }
  return {};
}

}  // namespace bmi::ib
