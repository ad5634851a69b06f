// A completion queue and a shared receive queue, and the links that use them. Neither queue can
// portably grow, so each is made for a fixed number of links, and can then never overrun.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "ib/device/device.hpp"
#include "ib/queues/poll_progress.hpp"
#include "ib/queues/receive_queue.hpp"

namespace bmi::ib {

/// Takes the completions of one queue pair.
class CompletionHandler {
 public:
  virtual void on_completion(const ibv_wc& completion) = 0;

 protected:
  ~CompletionHandler() = default;
};

class QueueGroup {
 public:
  struct Shape {
    std::size_t links = 0;
    unsigned floor = 0;     ///< The credits that each link starts with.
    std::size_t loans = 0;  ///< Receives besides those. Only a shared queue can lend.
    bool shares_receives = false;
  };

  struct ReleasePlace {
    QueueGroup* group;
    void operator()(ibv_qp* pair) const;
  };
  /// A queue pair that has been reset, and so touches no memory. It keeps its place in the group.
  using ResetPair = std::unique_ptr<ibv_qp, ReleasePlace>;

  static Result<std::unique_ptr<QueueGroup>> create(Device& device, ibv_comp_channel* channel, FramePool& pool,
                                                    Shape shape);
  QueueGroup(FramePool& pool, Shape shape) : pool_(pool), shape_(shape) {}
  QueueGroup(const QueueGroup&) = delete;
  QueueGroup& operator=(const QueueGroup&) = delete;
  ~QueueGroup();

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] ibv_qp_init_attr queue_pair_attributes(const DeviceLimits& limits) const;
  /// Null if each link has its own.
  [[nodiscard]] ReceiveQueue* receives() { return receives_ ? &*receives_ : nullptr; }

  [[nodiscard]] bool empty() const { return links_.empty() && reset_pairs_ == 0; }
  [[nodiscard]] bool has_room() const;
  void add(const ibv_qp& pair, CompletionHandler& handler) { links_.emplace(pair.qp_num, &handler); }
  /// Destroys a link's queue pair, and drops its completions.
  void remove(Owned<ibv_qp> pair);
  /// The same, but it is destroyed only if it cannot be reset.
  [[nodiscard]] ResetPair reset(Owned<ibv_qp> pair);

  /// Hands a batch of completions to their links. Returns whether there were any.
  bool poll();
  /// Hands over all that there are.
  void poll_all();
  /// Asks for an event at the next completion. False if there is one already.
  [[nodiscard]] bool arm();
  void on_event();

  [[nodiscard]] PollProgress progress() const {
    return {.handled = handled_, .horizon = handled_ + backlog_.size() + capacity_, .caught_up = caught_up_};
  }

  void check_invariants() const;

 private:
  static constexpr std::size_t batch_size = 32;
  static constexpr std::uint32_t no_queue_pair = UINT32_MAX;  // Their numbers have 24 bits.

  [[nodiscard]] ibv_cq* completions() const { return completions_.get(); }
  Result<void> open(Device& device, ibv_comp_channel* channel);
  [[nodiscard]] std::size_t fetch(std::span<ibv_wc> into);
  void stop(ibv_qp& pair);
  void drop_completions(std::uint32_t number);
  void fill_backlog();
  [[gnu::noinline]] void hand_over_backlog();
  void hand_over(const ibv_wc& completion) {
    ++handled_;
    if (completion.qp_num != last_number_) return look_up_and_hand_over(completion);
    last_handler_->on_completion(completion);
  }
  [[gnu::noinline]] void look_up_and_hand_over(const ibv_wc& completion);
  [[gnu::cold, gnu::noinline]] void keep_for_later(std::span<const ibv_wc> completions);

  FramePool& pool_;
  Shape shape_;
  std::size_t capacity_ = 0;
  Owned<ibv_cq> completions_;
  std::optional<ReceiveQueue> receives_;
  Owned<ibv_srq> shared_queue_;
  /// By queue pair number: a failed completion says little else.
  boost::unordered_flat_map<std::uint32_t, CompletionHandler*> links_;
  std::uint32_t last_number_ = no_queue_pair;  ///< The last that was looked up there.
  CompletionHandler* last_handler_ = nullptr;
  std::vector<ibv_wc> backlog_;  ///< Polled when no event could be raised.
  std::size_t reset_pairs_ = 0;
  std::uint64_t handled_ = 0;
  bool caught_up_ = true;
  bool armed_ = false;
  unsigned unacknowledged_events_ = 0;
};

}  // namespace bmi::ib
