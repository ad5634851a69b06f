// Decides when each of a peer's paths is dialled. It changes nothing, and lasts for one turn of a Dialler.
#pragma once

#include "channel/channel.hpp"
#include "connect/paths.hpp"

namespace bmi::core {

class DialPolicy {
 public:
  /// How long a dial has to itself before the next path is tried beside it.
  static constexpr std::chrono::seconds head_start{1};
  /// The same before a speculative path. It is many round trips, and a wrong guess costs little.
  static constexpr std::chrono::milliseconds short_head_start{100};

  /// `channel` is null at a first contact. `sought_since` is when a link became needed, if none is up.
  DialPolicy(const Options& options, const Paths& paths, const Channel* channel, Clock::time_point sought_since)
      : options_(options), paths_(paths), channel_(channel), sought_since_(sought_since) {}

  /// When `path` should be dialled if nothing changes until then. It may be `never`, or in the past.
  [[nodiscard]] Clock::time_point due_at(const Path& path) const;

 private:
  // A path's turn is when the other paths stop holding it back, whatever its own pause.
  [[nodiscard]] Clock::time_point turn_while_down(const Path& path) const;
  [[nodiscard]] Clock::time_point turn_while_up(const Path& path) const;
  [[nodiscard]] Clock::time_point turn_of_speculative(const Path& path, bool is_one_link_enough) const;
  [[nodiscard]] Clock::time_point turn_beside_speculative(const Path& path, bool is_one_link_enough) const;
  [[nodiscard]] Clock::time_point turn_of_further_link(const Path& path) const;

  [[nodiscard]] bool is_worth_moving_to(const Path& path) const;
  [[nodiscard]] bool is_first_dial_of_rail(const Path& path) const;
  [[nodiscard]] std::size_t links_on_rail(const Path& path) const;
  [[nodiscard]] std::size_t links_to_fill(const Path& path) const;
  /// The most links that each rail of `method` may have, so that all of them fit the channel.
  [[nodiscard]] std::size_t fair_share(const OpenMethod& method) const;
  [[nodiscard]] const Link& carrier() const { return *channel_->links().carrier(); }

  const Options& options_;
  const Paths& paths_;
  const Channel* channel_;
  Clock::time_point sought_since_;
};

}  // namespace bmi::core
