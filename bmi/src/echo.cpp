#include "echo.hpp"

#include "engine.hpp"

namespace bmi::core {

void Echo::advance(Channel& channel) {
  while (op_ == nullptr || op_->state == Op::State::done) {
    const bool received = op_ != nullptr && op_->kind == Op::Kind::receive && !op_->error;
    if (op_ != nullptr) channel.engine.operations.recycle(*std::exchange(op_, nullptr));
    if (received) {
      start(channel, Op::Kind::send, wire::echo_reply);
    } else if (const Early* const request = channel.inbound.matcher.first_early(wire::echo_request)) {
      buffer_.resize(std::min(request->size, wire::max_echo_bytes));
      start(channel, Op::Kind::receive, wire::echo_request);
    }
    if (op_ == nullptr) return;
  }
}

void Echo::start(Channel& channel, Op::Kind kind, Tag tag) {
  op_ = channel.engine.operations.acquire();
  if (op_ == nullptr) return;
  op_->internal = true;
  op_->kind = kind;
  op_->tag = tag;
  op_->peer = {};
  op_->memory.assign(buffer_);
  channel.submit(*op_);
  channel.mark_dirty();
}

void Echo::trim(Operations& operations) {
  if (op_ != nullptr && op_->state == Op::State::done) operations.recycle(*std::exchange(op_, nullptr));
  if (op_ == nullptr) buffer_ = std::vector<std::byte>();
}

}  // namespace bmi::core
