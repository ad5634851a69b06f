#include "ib/queues/queue_group.hpp"

#include <base/check.hpp>
#include <base/fail.hpp>

#include "ib/queues/send_queue.hpp"

namespace bmi::ib {
namespace {

/// Each queue pair that is destroyed in mid-frame may take a shared receive with it.
constexpr std::size_t spare_receives = 32;
/// Acknowledging takes a lock.
constexpr unsigned events_per_acknowledgement = 64;

}  // namespace

Result<std::unique_ptr<QueueGroup>> QueueGroup::create(Device& device, ibv_comp_channel* channel, FramePool& pool,
                                                       Shape shape) {
  auto group = std::make_unique<QueueGroup>(pool, shape);
  TRY(group->open(device, channel));
  return group;
}

Result<void> QueueGroup::open(Device& device, ibv_comp_channel* channel) {
  const DeviceLimits& limits = device.limits();
  // An error flushes every posted request at once, signalled or not.
  const std::size_t sends_each = SendQueue::depth_on(limits);
  const auto receives = [&] {
    return shape_.links * (shape_.floor + 1) + (shape_.shares_receives ? shape_.loans + spare_receives : 0);
  };
  const auto fits = [&] {
    return shape_.links * sends_each + receives() <= limits.completions &&
           (!shape_.shares_receives || receives() <= limits.shared_receives);
  };
  while (!fits() && shape_.links > 1) shape_.links /= 2;
  capacity_ = shape_.links * sends_each + receives();
  backlog_.reserve(capacity_);  // So that closing a link needs no memory.

  completions_.reset(ibv_create_cq(device.context(), static_cast<int>(capacity_), this, channel, device.next_vector()));
  if (!completions_) {
    const int error = errno;
    return base::fail_errno(
        error, "cannot make a completion queue of {} entries on {} (it counts against ulimit -l, which is {})",
        capacity_, device.name(), describe_locked_memory_limit());
  }
  if (!shape_.shares_receives) return {};
  ibv_srq_init_attr wanted{.attr = {.max_wr = static_cast<std::uint32_t>(receives()), .max_sge = 1}};
  shared_queue_.reset(ibv_create_srq(device.domain(), &wanted));
  if (!shared_queue_) return base::fail_errno(errno, "cannot make a shared receive queue on {}", device.name());
  receives_.emplace(pool_, receives()).attach(shared_queue_.get());
  return {};
}

QueueGroup::~QueueGroup() {
  if (unacknowledged_events_ > 0) ibv_ack_cq_events(completions(), unacknowledged_events_);
}

ibv_qp_init_attr QueueGroup::queue_pair_attributes(const DeviceLimits& limits) const {
  return {.send_cq = completions(),
          .recv_cq = completions(),
          .srq = shared_queue_.get(),
          .cap = {.max_send_wr = SendQueue::depth_on(limits),
                  .max_recv_wr = shared_queue_ ? 0 : shape_.floor + 1,
                  .max_send_sge = limits.write_entries,
                  .max_recv_sge = shared_queue_ ? 0U : 1U},
          .qp_type = IBV_QPT_RC};
}

bool QueueGroup::has_room() const {
  return links_.size() + reset_pairs_ < shape_.links &&
         (!receives_ || receives_->room() > shape_.loans / 2 + shape_.floor);
}

void QueueGroup::remove(Owned<ibv_qp> pair) {
  const std::uint32_t number = pair->qp_num;
  stop(*pair);
  pair.reset();
  drop_completions(number);
}

QueueGroup::ResetPair QueueGroup::reset(Owned<ibv_qp> pair) {
  const std::uint32_t number = pair->qp_num;
  stop(*pair);
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  if (ibv_modify_qp(pair.get(), &reset, IBV_QP_STATE) != 0) pair.reset();
  drop_completions(number);
  if (pair) ++reset_pairs_;
  return {pair.release(), ReleasePlace{this}};
}

void QueueGroup::ReleasePlace::operator()(ibv_qp* pair) const {
  const Owned<ibv_qp> destroyed(pair);
  --group->reset_pairs_;
}

void QueueGroup::stop(ibv_qp& pair) {
  links_.erase(pair.qp_num);
  last_number_ = no_queue_pair;
  // Some drivers erase a queue pair's completions with it, and those name shared buffers.
  ibv_qp_attr stopped{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(&pair, &stopped, IBV_QP_STATE);
  fill_backlog();
}

void QueueGroup::drop_completions(std::uint32_t number) {
  fill_backlog();
  std::erase_if(backlog_, [&](const ibv_wc& completion) {
    if (completion.qp_num == number) hand_over(completion);
    return completion.qp_num == number;
  });
}

// ---- Completions ----

std::size_t QueueGroup::fetch(std::span<ibv_wc> into) {
  // If the queue has failed, the device has an event that says so.
  return static_cast<std::size_t>(std::max(ibv_poll_cq(completions(), static_cast<int>(into.size()), into.data()), 0));
}

void QueueGroup::fill_backlog() {
  std::array<ibv_wc, batch_size> batch;
  for (std::size_t count = batch.size(); count == batch.size();) {
    count = fetch(batch);
    backlog_.insert(backlog_.end(), batch.begin(), batch.begin() + static_cast<std::ptrdiff_t>(count));
  }
  caught_up_ = backlog_.empty();
}

void QueueGroup::look_up_and_hand_over(const ibv_wc& completion) {
  const auto found = links_.find(completion.qp_num);
  if (found != links_.end()) [[likely]] {
    last_number_ = found->first;
    last_handler_ = found->second;
    last_handler_->on_completion(completion);
  } else if (receives_ && !is_from_send_queue(completion)) {
    receives_->recycle(FrameBuffer::of_receive(completion.wr_id));
  }
}

void QueueGroup::hand_over_backlog() {
  auto next = backlog_.begin();
  try {
    while (next != backlog_.end()) hand_over(*next++);
  } catch (const std::bad_alloc&) {
    backlog_.erase(backlog_.begin(), next);  // None may be handed over twice.
    throw;
  }
  backlog_.clear();
}

void QueueGroup::keep_for_later(std::span<const ibv_wc> completions) {
  backlog_.assign(completions.begin(), completions.end());
  caught_up_ = false;
}

bool QueueGroup::poll() {
  if (!backlog_.empty()) [[unlikely]] {
    hand_over_backlog();
    return true;
  }
  std::array<ibv_wc, batch_size> batch;
  const std::size_t count = fetch(batch);
  caught_up_ = count < batch.size();
  const std::span<const ibv_wc> fetched(batch.data(), count);
  auto next = fetched.begin();
  try {
    while (next != fetched.end()) hand_over(*next++);
  } catch (const std::bad_alloc&) {
    keep_for_later({next, fetched.end()});  // They name buffers that must still be given back.
    throw;
  }
  return count > 0;
}

void QueueGroup::poll_all() {
  fill_backlog();
  poll();
}

bool QueueGroup::arm() {
  if (!armed_) {
    armed_ = true;
    ibv_req_notify_cq(completions(), 0);
  }
  fill_backlog();  // What came before the request raises no event.
  return backlog_.empty();
}

void QueueGroup::on_event() {
  armed_ = false;
  if (++unacknowledged_events_ < events_per_acknowledgement) return;
  ibv_ack_cq_events(completions(), std::exchange(unacknowledged_events_, 0));
}

void QueueGroup::check_invariants() const {
  // The completion queue has room for no more.
  BMI_CHECK(links_.size() + reset_pairs_ <= shape_.links);
  if (receives_) receives_->check_invariants();
}

}  // namespace bmi::ib
