#include "ib/queues/receive_queue.hpp"

#include <base/check.hpp>
#include <base/fail.hpp>

namespace bmi::ib {

ReceiveQueue::~ReceiveQueue() {
  for (; staged_ != nullptr; staged_ = staged_->next) pool_.give_from_receive(FrameBuffer::of_receive(staged_->wr_id));
  posted_.clear_and_dispose([&](FrameBuffer* buffer) { pool_.give_from_receive(*buffer); });
}

unsigned ReceiveQueue::prepare(unsigned count) {
  const std::size_t lacking = promised_ + count - std::min(promised_ + count, ready());
  for (std::size_t left = std::min(lacking, depth_ - buffers_held()); left > 0; --left) {
    FrameBuffer* const buffer = pool_.take_for_receive();
    if (buffer == nullptr) break;
    stage(*buffer);
  }
  return static_cast<unsigned>(std::min<std::size_t>(count, ready() - std::min(ready(), promised_)));
}

Result<void> ReceiveQueue::post_staged() {
  ibv_recv_wr* refused = staged_;
  const auto* const shared = std::get_if<ibv_srq*>(&queue_);
  const int error = shared != nullptr ? ibv_post_srq_recv(*shared, staged_, &refused)
                                      : ibv_post_recv(std::get<ibv_qp*>(queue_), staged_, &refused);
  if (error == 0) refused = nullptr;
  std::uint64_t sequence = next_sequence_;
  for (const ibv_recv_wr* taken = std::exchange(staged_, refused); taken != refused; taken = taken->next) {
    FrameBuffer& buffer = FrameBuffer::of_receive(taken->wr_id);
    buffer.sequence = sequence++;
    posted_.push_back(buffer);
  }
  staged_count_ -= sequence - std::exchange(next_sequence_, sequence);
  if (error != 0) return base::fail_errno(error_of_post(error), "cannot post receives");
  return {};
}

void ReceiveQueue::check_invariants() const {
  BMI_CHECK(buffers_held() <= depth_);
  BMI_CHECK(used_up_to_ <= next_sequence_);
  BMI_CHECK(ready() <= buffers_held());
}

}  // namespace bmi::ib
