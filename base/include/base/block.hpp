// Memory for the buffers that a burst of traffic needs, and that an idle peer must not keep.
#pragma once

#include <base/bytes.hpp>
#include <base/pages.hpp>
#include <memory>

namespace base {

/// Uninitialised bytes. A large block has pages of its own: freed amid other peers' lasting state, a
/// piece of the heap would stay resident. Like `new`, it throws std::bad_alloc.
class Block {
 public:
  Block() = default;
  explicit Block(std::size_t size);
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(small_, other.small_);
    std::swap(large_, other.large_);
    return *this;
  }

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }

 private:
  bmi::Bytes bytes_;  ///< In one of the next two.
  std::unique_ptr<std::byte[]> small_;
  Pages large_;
};

/// Contiguous bytes in a Block, which grows as they do.
class ByteQueue {
 public:
  [[nodiscard]] bmi::ConstBytes bytes() const { return {block_.data(), size_}; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  void append(bmi::ConstBytes more) {
    if (size_ + more.size() > block_.size()) grow(size_ + more.size());
    copy_bytes(block_.data() + size_, more);
    size_ += more.size();
  }
  /// Moves the rest to the front.
  void drop_front(std::size_t count);
  void clear() { size_ = 0; }
  /// Frees the block if it is empty.
  void trim();

 private:
  void grow(std::size_t needed);

  Block block_;
  std::size_t size_ = 0;
};

}  // namespace base
