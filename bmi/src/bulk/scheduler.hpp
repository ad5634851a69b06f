// Chooses the rail and the size of the next piece, so that all rails finish together.
#pragma once

#include <optional>
#include <span>

#include "bulk/link_group.hpp"

namespace bmi::core {

/// What a receiver has yet to ask for.
struct Demand {
  std::size_t next_bytes = 0;     ///< The most that the next piece can hold.
  std::uint64_t total_bytes = 0;  ///< Of all its transfers.
  bool starts_message = false;
};

/// Makes one choice, and is then thrown away.
class Scheduler {
 public:
  struct Candidate {
    LinkGroup* group = nullptr;
    bool has_room = false;
    bool holds_up_offers = false;  ///< The sender's next offers may queue behind its pieces.
  };
  struct Choice {
    std::size_t candidate = 0;
    std::size_t bytes = 0;
  };

  Scheduler(std::span<const Candidate> candidates, const Demand& demand, Clock::time_point now)
      : candidates_(candidates), demand_(demand), now_(now) {
    auto outstanding = static_cast<double>(demand.total_bytes);
    double sum = 0;
    double fastest = 0;
    for (const Candidate& candidate : candidates) {
      outstanding += static_cast<double>(candidate.group->window.in_flight());
      sum += candidate.group->meter.bytes_per_ns();
      fastest = std::max(fastest, candidate.group->meter.bytes_per_ns());
    }
    time_left_ = Nanoseconds(outstanding / sum);
    piece_time_ = std::min(time_left_, Nanoseconds(static_cast<double>(method::max_request_bytes) / fastest));
    // A rail that is full with little in flight is new, and may soon prove the fastest. Leave the choice open till
    // then.
    for (const Candidate& candidate : candidates) {
      if (!candidate.has_room) piece_time_ = std::min(piece_time_, candidate.group->round_trip());
    }
  }

  /// Nothing, if it is better to wait for a piece to land. The caller must ask for what is chosen.
  [[nodiscard]] std::optional<Choice> choose() {
    std::optional<Choice> choice = find_due_probe();
    if (choice) {
      group_of(*choice).probe.on_probed();
      return choice;
    }
    choice = find_first_to_finish();
    if (!choice) return std::nullopt;
    LinkGroup& chosen = group_of(*choice);
    const Nanoseconds latency = chosen.window.in_flight() == 0 ? chosen.meter.latency() : Nanoseconds::zero();
    const Nanoseconds work = latency + chosen.meter.time_for(choice->bytes);
    for (const Candidate& candidate : candidates_) candidate.group->probe.on_passed_over(work);
    if (choice->bytes >= page_bytes) chosen.probe.on_chosen();  // A message's tail is no measurement.
    return choice;
  }

 private:
  /// Below this, a further piece costs more than the rails gain by sharing.
  static constexpr std::size_t min_share_bytes = std::size_t{64} << 10U;
  static constexpr std::size_t page_bytes = 4096;

  [[nodiscard]] LinkGroup& group_of(const Choice& choice) const { return *candidates_[choice.candidate].group; }

  /// From now until the bytes of a further piece would begin to land. The piece that is moving is partly here, but a
  /// rail that is overdue must not seem empty.
  [[nodiscard]] Nanoseconds wait_on(const LinkGroup& group) const {
    const Nanoseconds progress = std::min<Nanoseconds>(now_ - group.meter.last_news(), piece_time_);
    return std::max(group.meter.latency(), group.meter.time_for(group.window.in_flight()) - progress);
  }

  /// Pieces take about as long on each rail, so that a slow rail does not hold up the end of a message.
  [[nodiscard]] std::size_t piece_bytes(const LinkGroup& group, std::size_t least) const {
    const auto share = static_cast<std::size_t>(group.meter.bytes_per_ns() * piece_time_.count());
    const std::size_t bytes = std::max(least, (share + page_bytes - 1) / page_bytes * page_bytes);
    const bool leaves_sliver = demand_.next_bytes < bytes + least / 2;
    return std::min(leaves_sliver ? demand_.next_bytes : bytes, group.piece_bytes());
  }

  /// A probe leaves when it would hold nothing up, or else at the start of a message, where it holds up the least.
  [[nodiscard]] std::optional<Choice> find_due_probe() const {
    if (demand_.next_bytes < page_bytes) return std::nullopt;  // It would show nothing.
    for (std::size_t index = 0; index < candidates_.size(); ++index) {
      const LinkGroup& group = *candidates_[index].group;
      if (!candidates_[index].has_room || group.window.in_flight() > 0) continue;
      const std::size_t bytes = piece_bytes(group, page_bytes);
      const Nanoseconds end = wait_on(group) + group.meter.time_for(bytes);
      if (group.probe.is_due(end) && (end < time_left_ || demand_.starts_message)) return Choice{index, bytes};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Choice> find_first_to_finish() const {
    std::optional<Choice> first;
    std::optional<Choice> first_hungry;
    Nanoseconds first_end = Nanoseconds::max();
    Nanoseconds first_hungry_end = Nanoseconds::max();
    for (std::size_t index = 0; index < candidates_.size(); ++index) {
      const LinkGroup& group = *candidates_[index].group;
      const Choice choice{index, piece_bytes(group, min_share_bytes)};
      Nanoseconds end = wait_on(group) + group.meter.time_for(choice.bytes);
      // A rail that holds up offers should drain a round trip before the others, or all would fall idle
      // while those offers are answered.
      if (candidates_[index].holds_up_offers && group.window.in_flight() > 0) end += group.meter.latency();
      if (end < first_end) {
        first = choice;
        first_end = end;
      }
      if (end < first_hungry_end && candidates_[index].has_room && is_hungry(group, choice.bytes)) {
        first_hungry = choice;
        first_hungry_end = end;
      }
    }
    if (!first || candidates_[first->candidate].has_room) return first;
    // The best rail is full. Rather than fall idle, another takes the piece, unless all the rest might wait for it.
    // The margin is for windows that are still growing.
    return 2 * first_hungry_end <= time_for_full_rails() ? first_hungry : std::nullopt;
  }

  /// Whether the rail could fall idle unless it is given a piece of `bytes` now.
  [[nodiscard]] static bool is_hungry(const LinkGroup& group, std::size_t bytes) {
    return group.meter.time_for(group.window.in_flight()) <= 2 * group.meter.latency() + group.meter.time_for(bytes);
  }

  /// How long the rails that are full would take to meet the whole demand. There must be one.
  [[nodiscard]] Nanoseconds time_for_full_rails() const {
    auto bytes = static_cast<double>(demand_.total_bytes);
    double bytes_per_ns = 0;
    for (const Candidate& candidate : candidates_) {
      if (candidate.has_room) continue;
      // A rail moves no more than what it has in flight in each round trip.
      const auto in_flight = static_cast<double>(candidate.group->window.in_flight());
      bytes += in_flight;
      bytes_per_ns += in_flight / candidate.group->round_trip().count();
    }
    return Nanoseconds(bytes / bytes_per_ns);
  }

  std::span<const Candidate> candidates_;
  Demand demand_;
  Clock::time_point now_;
  Nanoseconds time_left_{};  ///< Until the demand is met, if all rails share it.
  Nanoseconds piece_time_{};
};

}  // namespace bmi::core
