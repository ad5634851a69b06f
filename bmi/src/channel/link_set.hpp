// The links of one channel, and which of them carries its stream.
#pragma once

#include <boost/container/small_vector.hpp>

#include "link/link.hpp"

namespace bmi::core {

class LinkSet {
 public:
  static constexpr std::size_t max_links = 64;

  /// After this add() cannot fail.
  void make_room() { links_.reserve(links_.size() + 1); }
  void add(Link& link);
  void remove(const Link& link);
  /// `link` broke with bytes of the stream on it. A rail that keeps doing so, as one does that drops only large
  /// packets, becomes the last choice of its method, however fast it is.
  void on_stream_interrupted(const Link& link);
  /// Moves the stream to a link of a better method, or to a much faster one of the same. Returns whether the carrier is
  /// now another.
  [[nodiscard]] bool choose_carrier();

  [[nodiscard]] std::span<Link* const> all() const { return {links_.data(), links_.size()}; }
  [[nodiscard]] bool has_link_on(const RailCounters& rail) const;
  /// Carries our side of the stream. Null while the channel is down.
  [[nodiscard]] Link* carrier() const { return carrier_; }
  /// Messages up to this size go in the stream.
  [[nodiscard]] std::size_t eager_bytes() const { return eager_bytes_; }
  /// Up to this size one also fits a frame of the carrier.
  [[nodiscard]] std::size_t small_bytes() const { return small_bytes_; }
  /// Sends in a row share frames until this much waits.
  [[nodiscard]] std::size_t batch_bytes() const { return batch_bytes_; }

  /// `link` has brought bytes of the peer's stream.
  void on_heard(Link& link) { heard_on_ = &link; }
  /// Where an acknowledgement goes. Only while there is a carrier.
  [[nodiscard]] Link& way_back() const { return heard_on_ != nullptr ? *heard_on_ : *carrier_; }

  /// The link that, when last tried, had no room for any of the stream or for an acknowledgement. It is
  /// given no new pieces, or their asks and reads would go on overtaking the stream.
  [[nodiscard]] const Link* stuck() const { return stuck_; }
  void set_stuck(const Link* link) { stuck_ = link; }

  void fail_all(const Error& cause);
  /// Has each transport probe its path.
  void probe_all(Clock::time_point now);
  void check_invariants() const;

 private:
  [[nodiscard]] bool is_suspect(const Link& link) const;
  [[nodiscard]] bool is_better_carrier(const Link& link, const Link& than) const;

  Link* carrier_ = nullptr;
  Link* heard_on_ = nullptr;
  std::size_t eager_bytes_ = 0;
  std::size_t small_bytes_ = 0;
  std::size_t batch_bytes_ = 0;
  const Link* stuck_ = nullptr;
  boost::container::small_vector<Link*, 2> links_;
  std::vector<const RailCounters*> interruptions_;  ///< A rail stands here once for each, until it is a suspect.
};

}  // namespace bmi::core
