// Keeps as many receives posted as have been promised, on a shared receive queue or on one link's own.
#pragma once

#include <variant>

#include "ib/queues/frame_pool.hpp"

namespace bmi::ib {

/// It must outlive the verbs queue, as it gives the buffers that were posted back to the pool.
class ReceiveQueue {
 public:
  ReceiveQueue(FramePool& pool, std::size_t depth) : pool_(pool), depth_(depth) {}
  ReceiveQueue(const ReceiveQueue&) = delete;
  ReceiveQueue& operator=(const ReceiveQueue&) = delete;
  ~ReceiveQueue();

  void attach(std::variant<ibv_srq*, ibv_qp*> queue) { queue_ = queue; }
  [[nodiscard]] bool is_shared() const { return std::holds_alternative<ibv_srq*>(queue_); }

  /// One link's share of the promises changes.
  void repromise(std::size_t before, std::size_t now) { promised_ += now - before; }
  /// Finds buffers for up to `count` more promises, and returns for how many.
  [[nodiscard]] unsigned prepare(unsigned count);
  /// Posts, in one call, all that prepare() and recycle() have lined up.
  Result<void> post() { return staged_ == nullptr ? Result<void>{} : post_staged(); }
  [[nodiscard]] bool has_staged() const { return staged_ != nullptr; }
  /// The receive has completed. Its bytes stay as they are until something is next posted or sent.
  void recycle(FrameBuffer& buffer) {
    posted_.erase(posted_.iterator_to(buffer));
    used_up_to_ = std::max(used_up_to_, buffer.sequence + 1);
    if (ready() < promised_) [[unlikely]] {
      stage(buffer);
    } else {
      pool_.give_from_receive(buffer);
    }
  }

  /// How many more receives could ever be promised.
  [[nodiscard]] std::size_t room() const { return depth_ - std::min(depth_, promised_ + taken()); }

  [[nodiscard]] std::size_t promised() const { return promised_; }
  [[nodiscard]] std::size_t buffers_held() const { return posted_.size() + staged_count_; }
  void check_invariants() const;

 private:
  // Receives are used in order. One that was passed over is being filled, or went with a queue pair
  // that was destroyed while it was; either way it cannot take another frame.
  [[nodiscard]] std::size_t ready() const { return next_sequence_ - used_up_to_ + staged_count_; }
  [[nodiscard]] std::size_t taken() const { return buffers_held() - ready(); }
  void stage(FrameBuffer& buffer) {
    buffer.receive.next = std::exchange(staged_, &buffer.receive);
    ++staged_count_;
  }
  Result<void> post_staged();

  FramePool& pool_;
  std::size_t depth_;
  std::variant<ibv_srq*, ibv_qp*> queue_;
  ibv_recv_wr* staged_ = nullptr;  ///< A chain.
  std::size_t staged_count_ = 0;
  boost::intrusive::list<FrameBuffer> posted_;
  std::size_t promised_ = 0;
  std::uint64_t next_sequence_ = 0;
  std::uint64_t used_up_to_ = 0;
};

}  // namespace bmi::ib
