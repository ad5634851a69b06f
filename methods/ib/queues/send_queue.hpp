// One link's sends, reads and writes, in order: those that wait, and those that the HCA has.
#pragma once

#include "ib/queues/cutter.hpp"
#include "ib/queues/frame_pool.hpp"

namespace bmi::ib {

/// Tells a send queue's completions from those of receives, whose wr_id is a buffer's address.
inline constexpr std::uint64_t send_queue_bit = std::uint64_t{1} << 63U;
inline constexpr std::uint32_t max_send_depth = 64;

[[nodiscard]] inline bool is_from_send_queue(const ibv_wc& completion) {
  return (completion.wr_id & send_queue_bit) != 0;
}

[[nodiscard]] Error refused_request(int error);

/// It must outlive the queue pair, as it gives the buffers that were posted back to the pool.
class SendQueue {
 public:
  SendQueue(FramePool& pool, const DeviceLimits& limits);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue();

  [[nodiscard]] static std::uint32_t depth_on(const DeviceLimits& limits) {
    return std::min(max_send_depth, limits.queue_depth);
  }
  void attach(ibv_qp* pair, std::uint32_t inline_bytes) {
    pair_ = pair;
    inline_bytes_ = std::min(inline_bytes, max_inline_bytes);
  }

  /// Whether the next flush() would post one more request.
  [[nodiscard]] bool has_room() const {
    return next_ - oldest_ < depth_ && (waiting_.empty() || end() - oldest_ < depth_);
  }
  /// The registered buffer, of buffer_bytes, that the next add_send() will send. Null if the pool has none.
  [[nodiscard]] std::byte* reserve_send() {
    if (reserved_ == nullptr) reserved_ = pool_.take_for_send();
    return reserved_ != nullptr ? reserved_->data : nullptr;
  }
  /// Writes `header` at the start of the reserved buffer, and queues it with the `frame_bytes` that follow it there.
  void add_send(Header header, std::size_t frame_bytes);
  /// Makes room for a small frame in the last request that waits, if that is a send of small frames. Each step of a
  /// transfer is such a frame, and would otherwise take a packet, a credit and a completion of its own.
  [[nodiscard]] std::byte* extend_last_send(std::size_t frame_bytes);
  /// `ends` is given with the last cut of a request.
  void add_cut(ibv_wr_opcode opcode, const Cut& cut, std::optional<method::RequestId> ends);
  /// A READ of one byte, which the peer's HCA answers by itself, after all that came before it.
  void add_probe(Extent local, Extent remote);

  /// Posts all that fits, in one call.
  Result<void> flush() { return waiting_.empty() || next_ - oldest_ == depth_ ? Result<void>{} : post(); }

  // A small send with nothing ahead of it needs no buffer and no place in the queue of those that wait.

  /// Given has_room(), whether post_at_once() can take a frame of that size.
  [[nodiscard]] bool can_post_at_once(std::size_t frame_bytes) const {
    return sizeof(Header) + frame_bytes <= inline_bytes_ && waiting_.empty();
  }
  /// Where that frame is built.
  [[nodiscard]] std::byte* small_frame() { return small_send_.data() + sizeof(Header); }
  /// Returns what ibv_post_send() does.
  [[nodiscard]] int post_at_once(Header header, std::size_t frame_bytes);

  /// The errno value with which flush() last failed.
  [[nodiscard]] int refusal() const { return refusal_; }

  /// Takes a successful completion. Returns whether it shows that the peer's HCA has answered.
  bool complete(std::uint64_t wr_id, method::LinkEvents& events);

  /// Whether the peer's HCA is known to have every frame.
  [[nodiscard]] bool frames_confirmed() const { return confirmed_ >= frames_end_; }
  /// Whether a request is under way whose completion will show that the peer's HCA has answered.
  [[nodiscard]] bool awaits_answer() const { return answer_end_ > confirmed_; }
  /// Whether a probe is under way behind every frame.
  [[nodiscard]] bool probe_follows_frames() const { return probe_end_ > frames_end_; }

  [[nodiscard]] std::size_t buffers_held() const;
  void check_invariants() const;

 private:
  struct Work {
    ibv_wr_opcode opcode = IBV_WR_SEND;
    bool is_pending = false;  ///< It is posted, and its completion has something to do.
    bool is_probe = false;
    std::uint8_t entry_count = 0;  ///< In `entries_`. A send has none there, as its buffer is its one entry.
    FrameBuffer* buffer = nullptr;
    Extent remote;  ///< Of a frame, only the size.
    std::optional<method::RequestId> ends;
  };

  [[nodiscard]] std::uint64_t end() const { return next_ + waiting_.size(); }
  [[nodiscard]] unsigned flags_for(const Work& work, bool ends_chain);
  void add_rdma(Work work, std::span<const Extent> local);
  Result<void> post();
  void release_buffer(Work& work);

  FramePool& pool_;
  bool iwarp_;
  bool signals_large_requests_;
  std::uint32_t depth_;
  ibv_qp* pair_ = nullptr;
  std::uint32_t inline_bytes_ = 0;
  int refusal_ = 0;

  FrameBuffer* reserved_ = nullptr;
  std::vector<Work> waiting_;
  std::vector<ibv_sge> entries_;             ///< Of what waits, in order.
  std::array<Work, max_send_depth> posted_;  ///< A ring, by sequence number.
  std::uint32_t pending_ = 0;                ///< Of those.

  alignas(16) std::array<std::byte, max_inline_bytes> small_send_{};
  ibv_sge small_entry_{.addr = reinterpret_cast<std::uintptr_t>(small_send_.data())};
  ibv_send_wr small_request_{.sg_list = &small_entry_, .num_sge = 1, .opcode = IBV_WR_SEND};

  // Sequence numbers, or the one after.
  std::uint64_t oldest_ = 0;
  std::uint64_t next_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t confirmed_ = 0;
  std::uint64_t frames_end_ = 0;
  std::uint64_t probe_end_ = 0;
  std::uint64_t answer_end_ = 0;

  std::uint32_t unsignalled_ = 0;
  bool unsignalled_holds_buffer_ = false;
};

}  // namespace bmi::ib
