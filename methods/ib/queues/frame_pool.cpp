#include "ib/queues/frame_pool.hpp"

#include <sys/mman.h>

#include <base/check.hpp>
#include <base/fail.hpp>

namespace bmi::ib {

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
  auto memory = base::Pages::map(size);
  TRY(memory);
  madvise(memory->bytes().data(), size, MADV_DONTFORK);  // Or each fork would copy them.
  auto lease = cache_.reserve(registrar_, memory->bytes(), {.local_write = true}, policy_);
  TRY(lease);
  const Slab& kept = slabs_.emplace_back(std::move(*memory), std::move(*lease));
  for (std::size_t offset = 0; offset + buffer_bytes <= size; offset += buffer_bytes) {
    give(buffers_.emplace_back(kept.memory.bytes().data() + offset, kept.lease.keys().local));
  }
  return {};
}

void FramePool::clear() {
  free_ = nullptr;
  free_count_ = 0;
  buffers_.clear();
  slabs_.clear();
  sending_ = 0;
}

void FramePool::check_invariants(std::size_t held_to_send, std::size_t held_to_receive) const {
  BMI_CHECK(sending_ == held_to_send);
  BMI_CHECK(free_count_ + held_to_send + held_to_receive == buffers_.size());
}

}  // namespace bmi::ib
