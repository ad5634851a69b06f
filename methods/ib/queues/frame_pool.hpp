// The registered buffers that one context's frames cross one HCA in, both ways.
#pragma once

#include <base/pages.hpp>
#include <deque>

#include "ib/device/verbs.hpp"
#include "ib/memory/cache.hpp"
#include "ib/queues/wire.hpp"

namespace bmi::ib {

struct FrameBuffer : boost::intrusive::list_base_hook<> {
  std::byte* data = nullptr;  ///< Of buffer_bytes.
  std::uint32_t key = 0;
  std::uint32_t index = 0;
  std::uint64_t sequence = 0;  ///< Its place among the receives of its queue.

  [[nodiscard]] ibv_sge entry(std::size_t size) const {
    return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(size), key};
  }
};

/// It grows by slabs, and keeps them until clear().
class FramePool {
 public:
  /// Receives never take the last of these, or nothing could be sent.
  static constexpr std::size_t kept_for_sends = 2;

  FramePool(Cache& cache, Registrar& registrar, const PinPolicy& policy)
      : cache_(cache), registrar_(registrar), policy_(policy) {}

  /// Grows until it has `count` buffers besides those kept for sends.
  Result<void> provide(std::size_t count) {
    return count + kept_for_sends <= buffers_.size() ? Result<void>{} : grow(count + kept_for_sends - buffers_.size());
  }
  /// Frees every slab. No buffer may be in use.
  void clear();
  /// Allows another try at growing, after one has failed.
  void tick() { refusal_.reset(); }
  [[nodiscard]] bool has_grown() const { return slabs_.size() > 1; }
  /// Whether the limit on pinned memory leaves room for more than the least that works.
  [[nodiscard]] bool is_roomy() const { return first_slab_buffers() >= slab_buffers; }

  // Both give null if the pool is empty and cannot grow.
  [[nodiscard]] FrameBuffer* take_for_receive() {
    return (!free_.empty() && free_.size() + sending_ > kept_for_sends) || grow(1) ? take() : nullptr;
  }
  [[nodiscard]] FrameBuffer* take_for_send() {
    if (free_.empty() && (sending_ >= max_sending || !grow(1))) return nullptr;
    ++sending_;
    return take();
  }
  void give_from_receive(FrameBuffer& buffer) { free_.push_back(&buffer); }
  void give_from_send(FrameBuffer& buffer) {
    --sending_;
    free_.push_back(&buffer);
  }
  [[nodiscard]] bool has_free() const { return !free_.empty(); }
  [[nodiscard]] FrameBuffer& at(std::uint64_t index) { return buffers_[index]; }

  /// Checks that every buffer is either free or among those that the queues say they hold.
  void check_invariants(std::size_t held_to_send, std::size_t held_to_receive) const;

 private:
  static constexpr std::size_t slab_buffers = 32;
  static constexpr std::size_t max_sending = 8 * std::size_t{max_window};

  struct Slab {
    base::Pages memory;
    Cache::Lease lease;
  };

  [[nodiscard]] std::size_t first_slab_buffers() const;
  [[gnu::noinline]] Result<void> grow(std::size_t least);
  Result<void> add_slab(std::size_t count);
  FrameBuffer* take() {
    FrameBuffer* const buffer = free_.back();
    free_.pop_back();
    return buffer;
  }

  Cache& cache_;
  Registrar& registrar_;
  const PinPolicy& policy_;
  std::vector<Slab> slabs_;
  std::deque<FrameBuffer> buffers_;
  std::vector<FrameBuffer*> free_;  ///< The last is the likeliest to be in the processor's cache.
  std::size_t sending_ = 0;
  std::optional<Error> refusal_;
};

}  // namespace bmi::ib
