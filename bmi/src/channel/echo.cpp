#include "channel/echo.hpp"

namespace bmi::core {

void Echo::advance() {
  while (op_ == nullptr || op_->state == Op::State::done) {
    const bool received = op_ != nullptr && op_->kind == Op::Kind::receive && !op_->error;
    if (op_ != nullptr) operations_.recycle(*std::exchange(op_, nullptr));
    if (received) {
      start(Op::Kind::send, wire::echo_reply);
    } else if (const UnmatchedMessage* const request = receiver_.first_echo_request()) {
      buffer_.resize(std::min(request->size, wire::max_echo_bytes));
      start(Op::Kind::receive, wire::echo_request);
    }
    if (op_ == nullptr) return;
  }
}

void Echo::start(Op::Kind kind, Tag tag) {
  op_ = operations_.acquire();
  if (op_ == nullptr) return;
  op_->internal = true;
  op_->kind = kind;
  op_->tag = tag;
  op_->peer = {};
  op_->holder = &channel_;
  op_->memory.assign(buffer_);
  if (kind == Op::Kind::receive) {
    receiver_.post(*op_);
  } else {
    sender_.post(*op_);
  }
  channel_.mark_dirty();
}

void Echo::on_channel_ended() {
  if (op_ != nullptr && !has_step_ended()) operations_.complete(*op_);
}

void Echo::trim() {
  if (has_step_ended()) operations_.recycle(*std::exchange(op_, nullptr));
  if (op_ == nullptr) buffer_ = std::vector<std::byte>();
}

}  // namespace bmi::core
