// Puts a link's frames on its send queue as far as the peer's credits allow, and keeps a receive posted for every
// credit that the peer is given. Credits has the arithmetic; this ties it to the buffers.
//
// A call that returns whether it queued a send leaves the flush to its caller.
#pragma once

#include "ib/queues/credits.hpp"
#include "ib/queues/receive_budget.hpp"
#include "ib/queues/receive_queue.hpp"
#include "ib/queues/send_queue.hpp"

namespace bmi::ib {

class FlowControl {
 public:
  static constexpr std::size_t max_frame_bytes = buffer_bytes - sizeof(Header);

  FlowControl(SendQueue& sends, ReceiveBudget& budget) : sends_(sends), budget_(budget) {}
  FlowControl(const FlowControl&) = delete;
  FlowControl& operator=(const FlowControl&) = delete;
  ~FlowControl() { detach(); }

  // ---- Set-up, in this order ----

  /// Lines up receives on `receives` for the `floor` credits that the peer starts with. False if the pool has too few.
  [[nodiscard]] bool attach(ReceiveQueue& receives, unsigned floor);
  /// Takes the credits that the peer has offered.
  void start_sending(unsigned credits) { credits_.start(credits); }
  void start_idle_timer(Clock::time_point now) { sent_at_ = now; }
  /// Gives up the link's share of the receives.
  void detach();

  // ---- Sending ----

  /// The core counts a frame that is taken as gone, so there is no room for one that would have to wait in the
  /// send queue for a later poll.
  [[nodiscard]] bool has_room() const { return credits_.can_send() && sends_.has_room(); }
  /// Given has_room(), the place for a frame of up to max_frame_bytes. Null if the pool has no buffer.
  [[nodiscard]] std::byte* reserve_frame() {
    std::byte* const buffer = sends_.reserve_send();
    return buffer != nullptr ? buffer + sizeof(Header) : nullptr;
  }
  /// Spends a credit on the frame that was reserved, and queues it.
  void queue_frame(std::size_t size) {
    sends_.add_send(credits_.stamp_frame(), size);
    sent_since_tick_ = true;
  }

  /// Spends a credit on the frame in SendQueue::small_frame(), and posts it. Returns as post_at_once() does.
  [[nodiscard]] int post_small_frame(std::size_t size) {
    sent_since_tick_ = true;
    return sends_.post_at_once(credits_.stamp_frame(), size);
  }

  // ---- Receiving ----

  /// Does what on_frame() would for the usual send. False, with nothing changed, for any other.
  [[nodiscard]] bool try_plain_frame(ConstBytes send) {
    const auto granted = granted_by_plain_frame(send);
    if (!granted || !credits_.try_plain_header(*granted)) return false;
    received_since_tick_ = true;
    --promised_;
    receives_->repromise(1, 0);
    return true;
  }
  /// Counts a send of the peer's. False if it had no credit for it.
  [[nodiscard]] bool on_frame(const Frame& frame) {
    const bool allowed = credits_.on_header(frame.header);
    if (!allowed) return false;
    received_since_tick_ |= !frame.payload.empty();
    update_share();
    return true;
  }
  /// Lines up receives for the credits that the peer should get now. The caller posts them before it sends anything,
  /// since the next send announces them.
  void grant();

  /// Whether the pool had too few buffers for all that the peer should get.
  [[nodiscard]] bool owes_credits() const { return credits_.wanted() > 0; }
  /// Whether there are credits to announce, and a note may carry them.
  [[nodiscard]] bool is_note_due() const { return credits_.note_due(); }
  /// Whether, besides, the peer cannot wait for a frame to carry them.
  [[nodiscard]] bool is_note_urgent() const { return credits_.note_urgent(); }
  /// Given is_note_due(). False if the pool has no buffer.
  [[nodiscard]] bool queue_note();

  // ---- Idleness ----

  /// Whether the peer has ever sent a frame of the core's.
  [[nodiscard]] bool has_received() const { return received_since_tick_ || received_at_ != Clock::time_point{}; }
  /// Ends the loan of each direction that has been idle for a second. Returns whether that queued a send.
  [[nodiscard]] bool tick(Clock::time_point now);

  // ---- Checks ----

  void check_invariants() const;
  [[nodiscard]] const ReceiveShare& share() const { return share_; }
  /// The receives that it has promised on a queue that it shares with other links.
  [[nodiscard]] std::size_t shared_promises() const {
    return receives_ != nullptr && receives_->is_shared() ? promised_ : 0;
  }

 private:
  void update_share() {
    set_share({.claim = credits_.claim(), .loan = credits_.loan(), .busy_links = credits_.is_busy() ? 1U : 0U},
              credits_.promised());
  }
  void set_share(const ReceiveShare& share, std::size_t promised) {
    budget_.update(share_, share);
    share_ = share;
    receives_->repromise(promised_, promised);
    promised_ = promised;
  }

  SendQueue& sends_;
  ReceiveBudget& budget_;
  ReceiveQueue* receives_ = nullptr;  ///< Null unless attached.
  Credits credits_{0};
  ReceiveShare share_;        ///< As the budget last heard it.
  std::size_t promised_ = 0;  ///< As the receive queue last heard it.

  // A frame only sets a mark, which tick() turns into a time, so that no frame reads the clock.
  bool sent_since_tick_ = false;
  bool received_since_tick_ = false;
  Clock::time_point sent_at_;
  Clock::time_point received_at_;
};

}  // namespace bmi::ib
