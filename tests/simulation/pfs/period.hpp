// When a change may have taken effect. The models see only calls and their results, so they know no more than that.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sim {

/// Orders all that the users do.
using Tick = std::uint64_t;
inline constexpr Tick never = UINT64_MAX;

/// From the start of a call that looks, to its end.
struct Window {
  Tick start = 0;
  Tick end = 0;
  /// The File that looks, which sees its own changes before they are synced. 0: none.
  Tick handle = 0;
};

//   open      -> made      its call has succeeded
//   open      -> refused   the namespace has turned it down
//   open      -> in doubt  its call has failed otherwise, or its client has died; it may yet take effect
//   in doubt  -> bounded   a later change of that client's has been made, so this one is made by now or never
struct Period {
  Tick start = 0;
  Tick end = never;
  bool is_made = false;
  bool is_refused = false;
  /// The changes of one File take effect in order. 0: it is none's, or is in doubt.
  Tick handle = 0;
};

/// Of all the changes to one thing, keeps those whose effect may be what is seen in `window`.
template <class Change>
void keep_visible(std::vector<const Change*>& changes, const Window& window) {
  const auto is_sure = [&](const Change* change) {
    return (change->is_made && change->end < window.start) || (change->handle != 0 && change->handle == window.handle);
  };
  std::erase_if(changes, [&](const Change* change) { return change->is_refused || change->start > window.end; });
  const std::vector<const Change*> all = changes;
  std::erase_if(changes, [&](const Change* change) {
    return std::ranges::any_of(all, [&](const Change* later) {
      const bool is_next_in_order =
          change->handle != 0 && change->handle == later->handle && change->start < later->start;
      return is_sure(later) && (change->end < later->start || is_next_in_order);
    });
  });
}

}  // namespace sim
