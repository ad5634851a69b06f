// The operations of one channel that are offered or receiving.
#pragma once

#include "runtime/runtime.hpp"
#include "stream/channel_control.hpp"

namespace bmi::core {

class Transfers {
 public:
  Transfers(Runtime& runtime, ChannelControl& channel) : runtime_(runtime), channel_(channel) {}

  /// An operation leaves by itself, as it completes.
  void add(Op& op) {
    op.plain = false;
    operations_.push_back(op);
    if (op.kind != Op::Kind::exposure) count(op.size);
  }

  /// `bytes` are about to move.
  void count(std::uint64_t bytes) {
    const bool wanted = wants_every_rail();
    total_bytes_ += bytes;
    if (!wanted && wants_every_rail()) channel_.want_links();
  }

  /// Gives a transfer that is ending a short while to get the peer's word. Then OpHolder::force() is called.
  void start_grace(Op& op) {
    runtime_.clock.read();  // A quick round has not, and the caller may have been away.
    if (!op.transfer.in_grace) runtime_.operations.deadlines.set(op, runtime_.clock.now() + grace);
    op.transfer.in_grace = true;
    channel_.mark_dirty();
  }

  /// Completes a send, a put or an exposure, if the peer is done with it and nothing can touch its memory.
  void settle_outbound(Op& op) {
    const Op::Transfer& transfer = op.transfer;
    if (transfer.finished && transfer.pieces == 0 && transfer.puts == 0) runtime_.operations.complete(op);
  }

  /// Whether enough bulk data has passed for a link on every rail to be worth its cost.
  [[nodiscard]] bool wants_every_rail() const { return total_bytes_ >= every_rail_bytes; }

  [[nodiscard]] bool empty() const { return operations_.empty(); }
  [[nodiscard]] auto begin() { return operations_.begin(); }
  [[nodiscard]] auto end() { return operations_.end(); }
  [[nodiscard]] auto begin() const { return operations_.begin(); }
  [[nodiscard]] auto end() const { return operations_.end(); }

 private:
  /// Several times what a link has in flight, so that a peer that polls answers within it.
  static constexpr std::chrono::milliseconds grace{750};
  static constexpr std::uint64_t every_rail_bytes = std::uint64_t{1} << 20U;

  Runtime& runtime_;
  ChannelControl& channel_;
  List<Op, &Op::in_transfer> operations_;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace bmi::core
