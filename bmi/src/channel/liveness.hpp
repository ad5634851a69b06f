// Follows a channel's links as they break and return, tells the log, and decides when the peer is lost.
#pragma once

#include "channel/link_set.hpp"
#include "stream/channel_control.hpp"
#include "stream/stream.hpp"

namespace bmi::core {

class Liveness {
 public:
  Liveness(const Runtime& runtime, const ChannelControl& channel, LinkSet& links, const Stream& stream);

  void on_link_added(const Link& link);
  /// `link` was the carrier, and there is no other.
  void on_down(const Link& link);
  /// Counts and logs the loss. `had_work` if anything must now move to another link.
  void on_link_lost(const Link& link, bool had_work);
  /// A carrier has broken with bytes unacknowledged. An error if links have done only that for `timeout`.
  [[nodiscard]] std::optional<Error> on_stream_interrupted();

  /// Whether the channel has been down for `timeout`, or will have been by the next tick.
  [[nodiscard]] bool has_timed_out() const;
  /// Whether the peer's host closed the last link a while ago, and the peer has not dialled since.
  [[nodiscard]] bool has_peer_hung_up() const;

  /// Probes the links if that is due. Returns whether to free idle buffers: the stream has stood still
  /// since the last tick, and something may have changed since they were last freed.
  bool tick(bool has_operations);

  /// When the peer was last within reach, while no link is up.
  [[nodiscard]] Clock::time_point down_since() const { return down_since_; }
  /// Why the last link broke.
  [[nodiscard]] const std::string& last_loss() const { return last_loss_; }

 private:
  /// Links began to break at `since`, and nothing past `acknowledged` has been acknowledged.
  struct Stall {
    Clock::time_point since;
    std::uint64_t acknowledged;
  };

  /// Returns whether `link` has stalled just after it opened, as did the one that it replaced.
  [[nodiscard]] bool note_stall(const Link& link, bool had_work);

  const Runtime& runtime_;
  const ChannelControl& channel_;
  LinkSet& links_;
  const Stream& stream_;

  Clock::time_point down_since_;
  std::string last_loss_;
  bool hung_up_ = false;           ///< The peer's host closed the last carrier.
  unsigned warned_of_losses_ = 0;  ///< The links that replace these are announced as warnings too.
  /// Rails that have lost a link which was in use, and still have others.
  std::vector<const RailCounters*> weakened_rails_;
  std::optional<Stall> stall_;
  const RailCounters* stalled_rail_ = nullptr;  ///< Where a link last stalled just after it opened,
  Clock::time_point stalled_at_;                ///< and when.
  Clock::time_point probed_at_;
  std::uint64_t traffic_at_tick_ = 0;
  std::uint64_t traffic_at_rest_ = 0;
};

}  // namespace bmi::core
