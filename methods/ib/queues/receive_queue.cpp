#include "ib/queues/receive_queue.hpp"

#include <base/check.hpp>
#include <base/fail.hpp>

namespace bmi::ib {

ReceiveQueue::~ReceiveQueue() {
  for (auto* buffers : {&staged_, &posted_}) {
    buffers->clear_and_dispose([&](FrameBuffer* buffer) { pool_.give_from_receive(*buffer); });
  }
}

unsigned ReceiveQueue::prepare(unsigned count) {
  while (ready() < promised_ + count && buffers_held() < depth_) {
    FrameBuffer* const buffer = pool_.take_for_receive();
    if (buffer == nullptr) break;
    staged_.push_back(*buffer);
  }
  return static_cast<unsigned>(std::min<std::size_t>(count, ready() - std::min(ready(), promised_)));
}

void ReceiveQueue::recycle(FrameBuffer& buffer) {
  posted_.erase(posted_.iterator_to(buffer));
  used_up_to_ = std::max(used_up_to_, buffer.sequence + 1);
  if (ready() < promised_) {
    staged_.push_back(buffer);
  } else {
    pool_.give_from_receive(buffer);
  }
}

Result<void> ReceiveQueue::post_staged() {
  std::array<ibv_sge, max_window> entries;
  std::array<ibv_recv_wr, max_window> chain;
  while (!staged_.empty()) {
    const std::size_t count = std::min(staged_.size(), chain.size());
    auto buffer = staged_.begin();
    for (std::size_t index = 0; index < count; ++index, ++buffer) {
      entries[index] = buffer->entry(buffer_bytes);
      chain[index] = {buffer->index, index + 1 < count ? &chain[index + 1] : nullptr, &entries[index], 1};
    }
    ibv_recv_wr* refused = chain.data();
    const auto* const shared = std::get_if<ibv_srq*>(&queue_);
    const int error = shared != nullptr ? ibv_post_srq_recv(*shared, chain.data(), &refused)
                                        : ibv_post_recv(std::get<ibv_qp*>(queue_), chain.data(), &refused);
    for (auto taken = error == 0 ? count : static_cast<std::size_t>(refused - chain.data()); taken > 0; --taken) {
      staged_.front().sequence = next_sequence_++;
      posted_.splice(posted_.end(), staged_, staged_.begin());
    }
    if (error != 0) return base::fail_errno(std::abs(error), "cannot post receives");
  }
  return {};
}

void ReceiveQueue::check_invariants() const {
  BMI_CHECK(buffers_held() <= depth_);
  BMI_CHECK(used_up_to_ <= next_sequence_);
  BMI_CHECK(ready() <= buffers_held());
}

}  // namespace bmi::ib
