// How long a path rests after its failures.
#pragma once

#include <bmi/method.hpp>

namespace bmi::core {

class Backoff {
 public:
  /// What the length of a pause depends on, besides the failures.
  struct Situation {
    method::Dialling dialling = method::Dialling::ordinary;
    bool is_peer_up = false;
    Clock::duration timeout{};
  };

  /// `salt` sets its jitter apart from that of other paths which fail at the same moment.
  explicit Backoff(std::uint64_t salt) : salt_(salt) {}

  /// A dial has ended without joining a channel.
  void on_miss(Clock::time_point now, bool is_peer_up);
  void on_joined();
  /// A link that had joined, and that was dialled at `created_at`, has broken.
  void on_link_lost(Clock::time_point now, Clock::time_point created_at);
  void reset() { *this = Backoff(salt_); }

  [[nodiscard]] Clock::time_point retry_at(const Situation& situation) const;
  [[nodiscard]] bool has_failures() const { return failures_ > 0; }
  /// The dials that have failed since a link last joined.
  [[nodiscard]] unsigned misses() const { return misses_; }
  /// Those of them that cannot be blamed on the peer, as it had a link elsewhere.
  [[nodiscard]] unsigned misses_while_up() const { return misses_while_up_; }

 private:
  std::uint64_t salt_;
  Clock::time_point failed_at_;
  unsigned failures_ = 0;  ///< Misses and lost links, since a link was last steady.
  unsigned misses_ = 0;
  unsigned misses_while_up_ = 0;
};

}  // namespace bmi::core
