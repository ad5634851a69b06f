#include <base/block.hpp>
#include <bit>

namespace base {
namespace {

constexpr std::size_t min_mapped_bytes = std::size_t{8} << 10U;

}  // namespace

Block::Block(std::size_t size) {
  if (size < min_mapped_bytes) {
    small_ = std::make_unique_for_overwrite<std::byte[]>(size);
    bytes_ = {small_.get(), size};
    return;
  }
  bmi::Result<Pages> pages = Pages::map(size);
  if (!pages) throw std::bad_alloc();
  large_ = std::move(*pages);
  bytes_ = large_.bytes();
}

void ByteQueue::drop_front(std::size_t count) {
  size_ -= count;
  if (size_ > 0) std::memmove(block_.data(), block_.data() + count, size_);
}

void ByteQueue::trim() {
  if (empty()) block_ = {};
}

void ByteQueue::grow(std::size_t needed) {
  Block larger(std::bit_ceil(needed));
  copy_bytes(larger.data(), bytes());
  block_ = std::move(larger);
}

}  // namespace base
