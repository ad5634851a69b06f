#include <protocol/pool.hpp>

namespace pfs::protocol {

Result<Pool::Lease> Pool::take() try {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) {
    auto slab = bmi::Buffer::allocate(slab_buffers * padded_bytes);
    if (!slab) return from_network(slab.error());
    free_.reserve((slabs_.size() + 1) * slab_buffers);  // So that a return allocates nothing.
    const Bytes bytes = slabs_.emplace_back(*std::move(slab)).bytes();
    for (std::size_t index = slab_buffers; index-- > 0;) free_.push_back(&bytes[index * padded_bytes]);
  }
  Lease lease;
  lease.data_ = {free_.back(), Lease::Return{this}};
  free_.pop_back();
  return lease;
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

void Pool::Lease::Return::operator()(std::byte* data) const noexcept {
  const std::scoped_lock lock(pool->mutex_);
  pool->free_.push_back(data);
}

}  // namespace pfs::protocol
