// Sends back what a peer sends to the echo tag, one message at a time. try_peer() relies on it.
#pragma once

#include "channel/receiver.hpp"
#include "channel/sender.hpp"

namespace bmi::core {

class Echo {
 public:
  Echo(Operations& operations, ChannelControl& channel, Sender& sender, Receiver& receiver)
      : operations_(operations), channel_(channel), sender_(sender), receiver_(receiver) {}

  /// Takes the next step, if the last one has ended.
  void advance();
  [[nodiscard]] bool has_step_ended() const { return op_ != nullptr && op_->state == Op::State::done; }
  /// Ends a step that is in no queue, as running out of memory can leave it.
  void on_channel_ended();
  /// Frees what it holds, unless a step is under way.
  void trim();

 private:
  void start(Op::Kind kind, Tag tag);

  Operations& operations_;
  ChannelControl& channel_;
  Sender& sender_;
  Receiver& receiver_;
  Op* op_ = nullptr;
  std::vector<std::byte> buffer_;
};

}  // namespace bmi::core
