#include "connect/dial_policy.hpp"

namespace bmi::core {
namespace {

/// The places in a channel that one method's further links leave free: a better method may yet need one for each
/// of its rails.
constexpr std::size_t links_left_for_others = 16;
/// Small messages do well enough on the link that they have, so a faster path is not tried for ever.
constexpr unsigned most_misses_for_speed = 3;

/// Whether it has reached the peer, and has not failed to since.
bool is_to_be_retried(const Path& path) { return path.proven && path.planned && path.backoff.misses() == 0; }

/// Behind a forwarded port, the addresses that a peer tells of may lead to any program, which may accept and stay
/// silent. So until one has proved itself, it holds back no dial to an address that the caller gave.
bool outranks_hearsay(const Path& path, const Path& other) {
  return path.given && !path.route.introduction_only && other.method == path.method && !other.given && !other.proven;
}

}  // namespace

Clock::time_point DialPolicy::due_at(const Path& path) const {
  if (path.dial != nullptr || !path.planned) return never;
  const bool is_up = channel_ != nullptr && channel_->is_up();
  const Clock::time_point turn = is_up ? turn_while_up(path) : turn_while_down(path);
  return std::max(turn, path.retry_at(is_up, options_.timeout));
}

// ---- A rail's first link ----

Clock::time_point DialPolicy::turn_while_down(const Path& path) const {
  if (!path.links.empty()) return never;
  // After a break every rail is tried at once. A first contact waits for the best.
  const bool is_first_contact = channel_ == nullptr;
  // Paths take turns for half of the time that is left, or silent ones could use all of it up.
  const auto give_up_at = (is_first_contact ? sought_since_ : channel_->liveness().down_since()) + options_.timeout;
  const auto turns_end = sought_since_ + (give_up_at - sought_since_) / 2;
  // Guesses may be left from before the peer restarted, so they cannot put off the first introduction.
  const bool has_been_tried = path.failure && path.failure->at >= sought_since_;

  Clock::time_point turn =
      path.is_speculative() ? turn_of_speculative(path, is_first_contact) : turn_beside_speculative(path, false);
  for (const Path& other : paths_) {
    const bool may_serve = other.planned && !other.route.introduction_only && !other.failure;
    if (path.route.introduction_only && may_serve && (has_been_tried || !other.is_speculative())) turn = never;
    if (other.dial == nullptr || !(is_first_contact || path.shares_rail(other))) continue;
    if (outranks_hearsay(path, other)) continue;
    if (other.has_open_dial() && path.shares_rail(other)) return never;
    const bool is_promising = other.has_open_dial() || (!path.is_speculative() && !other.is_speculative());
    if (is_promising && !other.failure) turn = std::max(turn, other.dial->created_at() + head_start);
  }
  return std::min(turn, turns_end);
}

Clock::time_point DialPolicy::turn_while_up(const Path& path) const {
  const unsigned rank_in_use = carrier().method().rank;
  if (path.route.introduction_only || path.method->rank > rank_in_use || channel_->life().is_closing()) return never;
  const bool is_one_link_enough = !channel_->wants_every_rail();
  if (is_one_link_enough && path.method->rank == rank_in_use && !is_worth_moving_to(path)) return never;
  if (links_on_rail(path) > 0) return is_one_link_enough ? never : turn_of_further_link(path);

  for (const Path& other : paths_) {
    if (other.dial == nullptr || other.method != path.method) continue;
    if (!is_one_link_enough && !path.shares_rail(other)) continue;
    if (other.has_open_dial() || (!path.is_speculative() && !other.is_speculative())) return never;
  }
  return path.is_speculative() ? turn_of_speculative(path, is_one_link_enough)
                               : turn_beside_speculative(path, is_one_link_enough);
}

// Each rail goes through its own paths. If one link is enough, the rails also start one after another: where the
// first guess is right it is then the only one, and the last of n rails with n paths each waits 2n turns and not n².
Clock::time_point DialPolicy::turn_of_speculative(const Path& path, bool is_one_link_enough) const {
  Clock::time_point after_own_rail;
  Clock::time_point after_other_rails;
  bool has_rail_started = false;
  for (const Path& other : paths_) {
    if (path.proven && other.is_guess()) continue;
    if (other.dial == nullptr) {
      if (is_to_be_retried(other) && path.is_guess() && path.shares_rail(other)) return never;
      continue;
    }
    const Clock::time_point head_start_ends = other.dial->created_at() + short_head_start;
    if (path.shares_rail(other)) {
      has_rail_started = true;
      after_own_rail = std::max(after_own_rail, head_start_ends);
    } else if (is_one_link_enough && !has_rail_started && head_start_ends > after_other_rails) {
      if (is_first_dial_of_rail(other)) after_other_rails = head_start_ends;
    }
  }
  return has_rail_started ? after_own_rail : after_other_rails;
}

// A speculative path that the plan puts first is the method's choice, and may save a costly dial. So it has its short
// head start, but those that follow it add nothing to the wait.
Clock::time_point DialPolicy::turn_beside_speculative(const Path& path, bool is_one_link_enough) const {
  Clock::time_point first_dialled_at = never;
  for (const Path& other : paths_) {
    if (!other.is_speculative() || other.method != path.method || (path.proven && other.is_guess())) continue;
    const bool shares_rail = path.shares_rail(other);
    if (other.dial == nullptr) {
      if (shares_rail && !path.proven && is_to_be_retried(other)) return never;
    } else if (shares_rail || is_one_link_enough) {
      first_dialled_at = std::min(first_dialled_at, other.dial->created_at());
    }
  }
  return first_dialled_at == never ? Clock::time_point{} : first_dialled_at + short_head_start;
}

bool DialPolicy::is_first_dial_of_rail(const Path& path) const {
  return std::ranges::none_of(paths_, [&](const Path& other) {
    return other.dial != nullptr && other.dial->created_at() < path.dial->created_at() && path.shares_rail(other);
  });
}

bool DialPolicy::is_worth_moving_to(const Path& path) const {
  if (!method::is_much_faster(path.route.gigabits, carrier().info().gigabits)) return false;
  if (!path.proven && path.backoff.misses_while_up() >= most_misses_for_speed) return false;
  // A route tells only the speed of our port. If a second one as fast as this has a link, and the carrier is
  // still slow, then so is the peer.
  std::size_t linked = 0;
  double fastest = 0;
  for (const Path& other : paths_) {
    if (other.method != path.method || other.links.empty()) continue;
    ++linked;
    fastest = std::max(fastest, other.route.gigabits);
  }
  const bool is_carrier_ours = carrier().role() == Role::dialler;
  const bool has_tried_another = linked > (is_carrier_ours ? 1U : 0U);
  return !has_tried_another || method::is_much_faster(path.route.gigabits, fastest);
}

// ---- Further links ----

Clock::time_point DialPolicy::turn_of_further_link(const Path& path) const {
  if (path.links.empty()) return never;  // The rail works by another route.
  const std::size_t links = links_on_rail(path);
  if (links >= links_to_fill(path) || links >= fair_share(*path.method)) return never;
  // First links go first, but a rail that may be dead is waited for only so long.
  Clock::time_point turn;
  for (const Path& other : paths_) {
    if (other.method != path.method || !other.planned || other.failure || !other.links.empty()) continue;
    if (other.dial != nullptr) turn = std::max(turn, other.dial->created_at() + head_start);
  }
  return turn;
}

std::size_t DialPolicy::links_on_rail(const Path& path) const {
  return static_cast<std::size_t>(std::ranges::count_if(channel_->links().all(), [&](const Link* link) {
    return &link->method() == path.method && link->info().device == path.route.device;
  }));
}

std::size_t DialPolicy::links_to_fill(const Path& path) const {
  if (path.method->plugin->traits().host_local) return 1;
  const unsigned asked = options_.links_per_rail != 0 ? options_.links_per_rail : path.route.links;
  return std::clamp(asked, 1U, method::max_links_per_rail);
}

std::size_t DialPolicy::fair_share(const OpenMethod& method) const {
  const auto of_others = static_cast<std::size_t>(
      std::ranges::count_if(channel_->links().all(), [&](const Link* link) { return &link->method() != &method; }));
  const std::size_t room = LinkSet::max_links - std::clamp(of_others, links_left_for_others, LinkSet::max_links);

  // Rails that have no link count too, as they may return.
  boost::container::small_vector<const Path*, 16> rails;
  for (const Path& path : paths_) {
    if (path.method != &method || path.route.introduction_only) continue;
    const auto known = std::ranges::find_if(rails, [&](const Path* rail) { return rail->shares_rail(path); });
    if (known == rails.end()) {
      rails.push_back(&path);
    } else if (!path.links.empty()) {
      *known = &path;
    }
  }
  for (std::size_t share = method::max_links_per_rail; share > 1; --share) {
    std::size_t total = 0;
    for (const Path* rail : rails) total += std::min(share, links_to_fill(*rail));
    if (total <= room) return share;
  }
  return 1;
}

}  // namespace bmi::core
