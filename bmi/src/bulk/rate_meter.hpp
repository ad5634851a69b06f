// Estimates a rail's rate and latency from the times at which its pieces land.
//
// While a piece is under way, some bytes land in some time. Part of that time may be latency, though no more than the
// quickest piece has shown. So a piece gives the rate a lower bound, and an upper one if it had to queue. The estimate
// moves only when it lies outside them. Thus short messages, which show little but latency, do not spoil it.
#pragma once

#include <algorithm>
#include <bmi/types.hpp>
#include <optional>

namespace bmi::core {

/// Predictions need fractions, and may be far longer than any real time.
using Nanoseconds = std::chrono::duration<double, std::nano>;

class RateMeter {
 public:
  /// What waking a process may add to a piece that travels alone.
  static constexpr std::chrono::microseconds scheduling_noise{100};

  /// Where the measurement of one piece begins.
  struct Mark {
    Clock::time_point time;
    std::uint64_t landed_bytes = 0;
    std::size_t begun_bytes = 0;  ///< As in Landing.
  };

  struct Landing {
    std::size_t bytes = 0;
    Clock::time_point asked_at;
    Clock::time_point now;
    /// Of other pieces, the most that may have arrived already. On one link that is none, as they arrive in turn.
    std::size_t begun_bytes = 0;
  };

  /// `gigabits` is a first guess, or 0. An unknown rail is taken for a fast one, so that it is tried, while its
  /// window is still too small to do harm.
  explicit RateMeter(double gigabits) : bytes_per_ns_((gigabits > 0 ? gigabits : unknown_gigabits) / 8) {}

  [[nodiscard]] double bytes_per_ns() const { return bytes_per_ns_; }
  [[nodiscard]] Nanoseconds time_for(std::size_t bytes) const {
    return Nanoseconds(static_cast<double>(bytes) / bytes_per_ns_);
  }
  /// What a piece takes on an idle rail, beyond time_for() its bytes.
  [[nodiscard]] Nanoseconds latency() const {
    return std::max(Nanoseconds(quickest_) - time_for(quickest_bytes_), Nanoseconds::zero());
  }
  /// The last landing, or the end of idleness.
  [[nodiscard]] Clock::time_point last_news() const { return last_news_; }

  /// A piece is asked for. On a busy rail it is measured from an earlier landing, as only then is the progress known.
  [[nodiscard]] Mark on_asked(Clock::time_point now, bool was_idle) {
    if (was_idle) {
      mark_ = {now, landed_bytes_};
      next_mark_ = mark_;
      last_news_ = now;
    }
    return mark_;
  }

  void on_landed(const Mark& mark, const Landing& landing) {
    landed_bytes_ += landing.bytes;
    last_news_ = landing.now;
    move_marks(landing);
    const Clock::duration took = landing.now - landing.asked_at;
    if (took == Clock::duration::zero()) return;  // The clock is read once a round.
    if (quickest_bytes_ == 0 || took < quickest_) {
      quickest_ = took;
      quickest_bytes_ = landing.bytes;
    }
    const auto landed = static_cast<double>(landed_bytes_ - mark.landed_bytes);
    const double least_moved = landed - static_cast<double>(mark.begun_bytes);
    const double most_moved = landed + static_cast<double>(landing.begun_bytes);
    const Nanoseconds elapsed = landing.now - mark.time;
    const Nanoseconds busy = elapsed - latency();
    const bool was_alone = landed_bytes_ - mark.landed_bytes == landing.bytes;
    if (most_moved >= bytes_per_ns_ * busy.count()) {
      bytes_per_ns_ = std::max(bytes_per_ns_, least_moved / elapsed.count());
      // A lone piece fits almost any rate, so it clears a doubt only by beating it.
      const bool confirms = !was_alone && landed >= bytes_per_ns_ * busy.count();
      if (doubt_ && (confirms || least_moved > doubt_->bytes_per_ns * elapsed.count())) doubt_.reset();
    } else if (landed >= least_telling_bytes && (!was_alone || busy > time_for(landing.bytes) + scheduling_noise)) {
      lower_to(most_moved / busy.count(), mark, landing);
    }
  }

  /// Takes the rail to be at least this fast, until a piece shows otherwise.
  void raise_to(double bytes_per_ns) { bytes_per_ns_ = std::max(bytes_per_ns_, bytes_per_ns); }

 private:
  /// Every piece that has landed `since` then has shown a rate of `bytes_per_ns` at most, which is below the estimate.
  struct Doubt {
    Mark since;
    double bytes_per_ns = 0;
  };

  /// Keeps the mark far enough back that the bytes which may or may not have moved are a small part of a measurement.
  void move_marks(const Landing& landing) {
    const std::size_t uncertain_bytes = std::max(landing.begun_bytes, next_mark_.begun_bytes);
    if (landed_bytes_ - next_mark_.landed_bytes < 8 * uncertain_bytes) return;
    const Mark here{landing.now, landed_bytes_, landing.begun_bytes};
    mark_ = landing.begun_bytes == 0 ? here : next_mark_;
    next_mark_ = here;
  }

  /// If either program stalls, every piece under way is late. So a fall counts only once a measurement that began
  /// afterwards shows it too, and then the mildest of them does. A first guess is corrected at once.
  void lower_to(double bytes_per_ns, const Mark& mark, const Landing& landing) {
    if (!doubt_) doubt_ = {.since = {landing.now, landed_bytes_}};
    doubt_->bytes_per_ns = std::max(doubt_->bytes_per_ns, bytes_per_ns);
    // After a stall the rest of the queue lands at once. If it trickles in, another would take as long to drain.
    const Nanoseconds expected = time_for(landed_bytes_ - doubt_->since.landed_bytes + landing.begun_bytes);
    const bool trickles = landing.now - doubt_->since.time > 16 * expected + scheduling_noise;
    if (mark.time < doubt_->since.time && !trickles && landed_bytes_ > guessing_bytes) return;
    bytes_per_ns_ = doubt_->bytes_per_ns;
    doubt_.reset();
  }

  static constexpr double unknown_gigabits = 800;
  static constexpr std::uint64_t guessing_bytes = std::uint64_t{1} << 20U;
  /// Fewer bytes, such as the tail of a message, show only how long a program took to turn to them.
  static constexpr double least_telling_bytes = 4096;

  double bytes_per_ns_;
  std::uint64_t landed_bytes_ = 0;
  Clock::time_point last_news_;
  Mark mark_;
  Mark next_mark_;
  Clock::duration quickest_{};
  std::size_t quickest_bytes_ = 0;  ///< Of the piece that took `quickest_`. 0 until one has landed.
  std::optional<Doubt> doubt_;
};

}  // namespace bmi::core
