// Sends back what a peer sends to the echo tag, one message at a time. try_peer() relies on it.
#pragma once

#include "operations.hpp"

namespace bmi::core {

class Echo {
 public:
  /// Takes the next step, if the last one has ended.
  void advance(Channel& channel);
  [[nodiscard]] bool step_ended() const { return op_ != nullptr && op_->state == Op::State::done; }
  /// Frees what it holds, unless a step is under way.
  void trim(Operations& operations);

 private:
  void start(Channel& channel, Op::Kind kind, Tag tag);

  Op* op_ = nullptr;
  std::vector<std::byte> buffer_;
};

}  // namespace bmi::core
