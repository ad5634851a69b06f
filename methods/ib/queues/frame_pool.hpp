// The registered buffers that one context's frames cross one HCA in, both ways.
#pragma once

#include <base/pages.hpp>
#include <deque>

#include "ib/device/verbs.hpp"
#include "ib/memory/cache.hpp"
#include "ib/queues/wire.hpp"

namespace bmi::ib {

/// It never moves, as its address is the wr_id of its receives.
struct FrameBuffer : boost::intrusive::list_base_hook<> {
  FrameBuffer(std::byte* start, std::uint32_t key)
      : data(start),
        whole{reinterpret_cast<std::uintptr_t>(start), buffer_bytes, key},
        receive{.wr_id = reinterpret_cast<std::uintptr_t>(this), .sg_list = &whole, .num_sge = 1} {}
  FrameBuffer(const FrameBuffer&) = delete;
  FrameBuffer& operator=(const FrameBuffer&) = delete;

  [[nodiscard]] static FrameBuffer& of_receive(std::uint64_t wr_id) { return *reinterpret_cast<FrameBuffer*>(wr_id); }
  [[nodiscard]] ibv_sge entry(std::size_t size) const {
    return {whole.addr, static_cast<std::uint32_t>(size), whole.lkey};
  }

  std::byte* data;             ///< Of buffer_bytes.
  std::uint64_t sequence = 0;  ///< Its place among the receives of its queue.
  FrameBuffer* next_free = nullptr;
  ibv_sge whole;
  ibv_recv_wr receive;  ///< Ready to be chained and posted.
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
    return (has_free() && free_count_ + sending_ > kept_for_sends) || grow(1) ? take() : nullptr;
  }
  [[nodiscard]] FrameBuffer* take_for_send() {
    if (!has_free() && (sending_ >= max_sending || !grow(1))) return nullptr;
    ++sending_;
    return take();
  }
  void give_from_receive(FrameBuffer& buffer) { give(buffer); }
  void give_from_send(FrameBuffer& buffer) {
    --sending_;
    give(buffer);
  }
  [[nodiscard]] bool has_free() const { return free_ != nullptr; }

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
    --free_count_;
    return std::exchange(free_, free_->next_free);
  }
  void give(FrameBuffer& buffer) {
    buffer.next_free = std::exchange(free_, &buffer);
    ++free_count_;
  }

  Cache& cache_;
  Registrar& registrar_;
  const PinPolicy& policy_;
  std::vector<Slab> slabs_;
  std::deque<FrameBuffer> buffers_;
  FrameBuffer* free_ = nullptr;  ///< A stack, since the last given is the likeliest to be in the processor's cache.
  std::size_t free_count_ = 0;
  std::size_t sending_ = 0;
  std::optional<Error> refusal_;
};

}  // namespace bmi::ib
