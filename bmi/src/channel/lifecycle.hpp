// Where a channel stands between its opening and its end, and the steps of an orderly close.
#pragma once

#include "channel/link_set.hpp"
#include "stream/channel_control.hpp"
#include "stream/stream.hpp"

namespace bmi::core {

class Lifecycle {
 public:
  ///   open         -> draining       begin_close()
  ///   draining     -> goodbye_sent   no operation is left, and the peer has acknowledged every message
  ///   those three  -> failed         our goodbye has left, the peer's has come, or something broke
  ///   failed       -> ended          the last link is gone, and every operation has been ended
  enum class State : std::uint8_t { open, draining, goodbye_sent, failed, ended };

  Lifecycle(const Runtime& runtime, const ChannelControl& channel, LinkSet& links, Stream& stream)
      : runtime_(runtime), channel_(channel), links_(links), stream_(stream) {}

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool is_open() const { return state_ == State::open; }
  [[nodiscard]] bool is_closing() const { return state_ == State::draining || state_ == State::goodbye_sent; }
  [[nodiscard]] bool has_failed() const { return state_ >= State::failed; }
  /// A goodbye says where the stream ends, so nothing may join it afterwards.
  [[nodiscard]] bool may_send() const { return state_ <= State::draining; }
  /// Only once it has failed. A close ends with a cause too.
  [[nodiscard]] const Error& cause() const { return *cause_; }

  void begin_close();
  /// Takes a close as far as it can go. Gives the cause to fail with, once it is over.
  [[nodiscard]] std::optional<Error> advance_close(bool has_operations);

  /// The peer's stream ends at `offset`.
  void on_peer_goodbye(std::uint64_t offset) { peer_end_ = offset; }
  [[nodiscard]] bool has_peer_said_goodbye() const { return peer_end_.has_value(); }
  /// Whether nothing more can come. A goodbye on one link may overtake the end of the stream on another.
  [[nodiscard]] bool has_peer_left() const {
    return peer_end_ && (stream_.received() >= *peer_end_ || links_.all().empty());
  }

  void fail(Error cause);
  void end() { enter(State::ended); }

 private:
  void enter(State next);
  void say_goodbye();

  State state_ = State::open;
  std::optional<std::uint64_t> peer_end_;
  const Runtime& runtime_;
  const ChannelControl& channel_;
  LinkSet& links_;
  Stream& stream_;
  Clock::time_point close_by_ = never;
  std::optional<Error> cause_;
};

/// What the operations of a channel end with when we close it.
[[nodiscard]] inline Error connection_closed() { return {Errc::cancelled, "the connection was closed"}; }

}  // namespace bmi::core
