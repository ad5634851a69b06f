// Every operation of a context, from its post until its completion is collected.
#pragma once

#include <bmi/context.hpp>
#include <cstring>
#include <memory>
#include <vector>

#include "util/containers.hpp"
#include "util/scatter.hpp"

namespace bmi::core {

struct Op;

/// The channel that an operation has been posted to.
class OpHolder {
 public:
  /// Makes `op` end soon: with `why`, or with its real result if that comes first.
  virtual void cancel(Op& op, Error why) = 0;
  /// The same, but with no error.
  virtual void end_exposure(Op& exposure) = 0;
  /// Ends a transfer whose grace is over, by closing links if need be.
  virtual void force(Op& op) = 0;
  /// Memory ran out as `op` was being posted. Ends it, and fails the channel.
  virtual void abort_post(Op& op) noexcept = 0;
  [[nodiscard]] virtual std::string describe_wait(const Op& op) const = 0;

 protected:
  ~OpHolder() = default;
};

struct Range {
  /// Right for any numbers that a peer may send.
  [[nodiscard]] bool lies_within(std::uint64_t bytes) const { return offset <= bytes && size <= bytes - offset; }

  std::uint64_t offset;
  std::uint64_t size;
};

/// What a Completion repeats of its post.
struct OpLabel {
  /// Two fields at a time, which the compiler does not do by itself. That saves a small message 1% of its instructions.
  void copy_to(Completion& completion) const {
    static_assert(offsetof(Completion, user) == offsetof(Completion, op) + sizeof id);
    static_assert(offsetof(Completion, tag) == offsetof(Completion, peer) + sizeof peer);
    const auto* const from = reinterpret_cast<const std::byte*>(this);
    auto* const to = reinterpret_cast<std::byte*>(&completion);
    std::memcpy(to + offsetof(Completion, op), from + offsetof(OpLabel, id), sizeof id + sizeof user);
    std::memcpy(to + offsetof(Completion, peer), from + offsetof(OpLabel, peer), sizeof peer + sizeof tag);
  }

  OpId id{};
  std::uint64_t user = 0;
  PeerId peer{};
  Tag tag{};
};

/// The Timer is its deadline and then, once it is being cancelled, the end of its grace.
struct Op : Timer, OpLabel {
  enum class Kind : std::uint8_t { send, unexpected, receive, get, put, exposure };
  ///   a send:      free -> [parked] -> [queued] -> [leaving or offered] -> done -> free
  ///   a receive:   free -> [parked] -> [posted] -> [receiving] -> done -> free
  ///   a put:       as a send that is offered. At the memory's owner it is a receive of the core's own.
  ///   a get:       free -> [parked] -> receiving -> done -> free
  ///   an exposure: free -> [parked] -> offered -> done -> free
  /// A state in brackets may be passed over, and each can end in `done` with an error.
  enum class State : std::uint8_t {
    free,
    parked,     ///< Waits for a connection.
    queued,     ///< A send that waits for credit or room.
    leaving,    ///< A send that is in the stream, and will be delivered.
    offered,    ///< The peer asks for its bytes.
    posted,     ///< A receive that waits for its message.
    receiving,  ///< It asks for the peer's bytes.
    done,
  };

  /// A rendezvous, at either end.
  struct Transfer {
    std::uint64_t id = 0;      ///< The sender's OpId.
    std::uint64_t asked = 0;   ///< The receiver has asked for all below this, but for `again`.
    std::uint64_t moved = 0;   ///< Bytes that have landed, or that the sender has served.
    std::uint32_t pieces = 0;  ///< Pieces that may touch the memory. The op cannot end before they do.
    bool finished = false;     ///< The sender has the receiver's last word.
    bool in_grace = false;     ///< It is ending, and its timer is the end of its grace.
    Op* target = nullptr;      ///< For the peer's put: the exposure that it lands in, at `one_sided.offset`.
    std::uint32_t puts = 0;    ///< Of an exposure: the peer's puts that may touch the memory.
    std::vector<Range> again;  ///< Pieces lost with a link.
    Clock::time_point stalled_since = never;
  };

  /// What a get, a put or an exposure needs besides. Other kinds leave it as it was.
  struct OneSided {
    std::uint64_t exposure = 0;  ///< From the token, as is the key.
    std::uint64_t key = 0;
    std::uint64_t offset = 0;  ///< Into the exposed memory.
    Access access{};           ///< Of an exposure.
  };

  /// Whether the bytes come to this end.
  [[nodiscard]] bool is_inbound() const { return kind == Kind::receive || kind == Kind::get; }

  Hook queue;          ///< Its place among those that are parked, queued or posted, or that have more to ask for.
  Op* next = nullptr;  ///< While it is free, leaving or done.
  Kind kind = Kind::send;
  State state = State::free;
  /// It is the caller's, and has one buffer, no deadline and no error. So ending it has nothing to undo.
  bool plain = false;
  bool internal = false;       ///< The core's own: its completion is not handed out.
  OpHolder* holder = nullptr;  ///< Null unless it is with a channel.
  Scatter memory;
  std::size_t size = 0;          ///< Of the message, once known.
  std::uint64_t stream_end = 0;  ///< A leaving send has left once the stream is sent to here.
  std::optional<Error> error;    ///< Set early in a transfer that is being ended.
  Transfer transfer;
  Hook in_transfer;        ///< Among those of its channel that are offered or receiving.
  std::size_t needed = 0;  ///< As in Completion. It is 0 while there is no error.
  OneSided one_sided;
};

using OpQueue = List<Op, &Op::queue>;
using OpFifo = Fifo<Op>;

class Operations {
 public:
  Operations();

  /// Null at the limit.
  [[nodiscard]] Op* acquire() {
    if (!has_free() && !grow()) return nullptr;
    Op& op = take_free();
    op.plain = false;
    return &op;
  }

  [[nodiscard]] bool has_free() const { return free_ != nullptr; }
  /// Only if has_free().
  [[nodiscard]] Op& acquire_plain() {
    Op& op = take_free();
    op.plain = true;
    return op;
  }

  [[gnu::noinline]] void set_deadline(Op& op, Clock::time_point deadline) {
    op.plain = false;
    deadlines.set(op, deadline);
  }

  /// Null if `id` is stale.
  [[nodiscard]] Op* find(OpId id) const;

  /// Ends `op` with whatever its `error` holds. It must not be among those that are leaving.
  [[gnu::noinline]] void complete(Op& op);

  /// The same, for one that is plain and in no queue.
  void complete_plain(Op& op) {
    op.state = Op::State::done;
    op.holder = nullptr;
    done_.push_back(op);
  }

  /// The same, for any that is in no queue.
  void complete_unqueued(Op& op) {
    if (!op.plain) return complete(op);
    complete_plain(op);
  }

  [[gnu::noinline]] void fail(Op& op, Error error) {
    op.error = std::move(error);
    complete(op);
  }

  /// Frees a done operation's slot, which makes its id stale.
  void recycle(Op& op);

  [[nodiscard]] bool has_completions() const { return !done_.empty(); }
  [[nodiscard, gnu::noinline]] std::size_t collect(std::span<Completion> completions);
  [[nodiscard]] std::size_t count() const { return count_; }
  /// How many slots there are, in use or not.
  [[nodiscard]] std::size_t capacity() const { return chunks_.size() * chunk_slots; }

  /// Calls `visit(Op&)` for each of the caller's operations that has not ended.
  template <class Visit>
  void for_each_pending(Visit visit) const {
    for_each_unfinished([&](Op& op) {
      if (!op.internal) visit(op);
    });
  }
  /// The same, and for the library's own operations too.
  template <class Visit>
  void for_each_unfinished(Visit visit) const {
    for (const auto& chunk : chunks_) {
      for (Op& op : *chunk) {
        if (op.state != Op::State::free && op.state != Op::State::done) visit(op);
      }
    }
  }

  /// Frees the last slots, once they have gone unused for some ticks.
  void tick();
  void check_invariants() const;

  Timers<Op> deadlines;

 private:
  static constexpr std::size_t chunk_slots = 128;
  /// An id is a generation above a slot. The generation is never 0, and its 43 bits do not run out.
  static constexpr std::uint64_t one_generation = max_pending_operations;

  struct Chunk : std::array<Op, chunk_slots> {
    /// Whether no slot is in use, or has been since this was last asked.
    [[nodiscard]] bool has_rested();

    std::uint64_t id_sum = 0;  ///< Each use of a slot changes its id.
  };

  [[gnu::noinline]] bool grow();
  Op& take_free() {
    Op& op = *free_;
    free_ = op.next;
    ++count_;
    return op;
  }
  /// Makes the id stale, and puts the slot back.
  void release(Op& op) {
    op.id = OpId{static_cast<std::uint64_t>(op.id) + one_generation};
    op.state = Op::State::free;
    op.next = free_;
    free_ = &op;
    --count_;
  }
  /// Fills `completion` but for its error, and frees `op`.
  void hand_over(Op& op, Completion& completion) {
    op.copy_to(completion);
    completion.size = op.size;
    release(op);
  }
  /// The rest of collect(), from the first operation that is not plain or completion that holds an old error.
  [[gnu::noinline]] std::size_t collect_any(std::span<Completion> rest, std::size_t count);

  std::vector<std::unique_ptr<Chunk>> chunks_;
  OpFifo done_;
  Op* free_ = nullptr;  ///< A stack, so that the slot used next is in the cache.
  std::size_t count_ = 0;
  std::uint64_t first_generation_;  ///< Of a new slot: above that of any that has been freed.
  unsigned ticks_ = 0;
};

}  // namespace bmi::core
