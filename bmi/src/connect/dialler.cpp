#include "connect/dialler.hpp"

#include <base/text.hpp>

namespace bmi::core {
namespace {

/// How long a dial has to itself before the next path is tried beside it.
constexpr std::chrono::seconds head_start{1};
/// How long a transport may take to connect. The handshake after it may take all of `timeout`.
constexpr std::chrono::seconds connect_limit{4};
constexpr std::chrono::seconds replan_interval{1};
/// A link that breaks sooner counts as a failed attempt, so a flapping rail is tried less often.
constexpr std::chrono::seconds steady_after{10};
/// How long a context that fails fast goes on dialling a closed port, for a server that is just starting.
constexpr std::chrono::milliseconds refusal_limit{500};

bool same_rail(const Path& a, const Path& b) { return a.method == b.method && a.route.device == b.route.device; }

}  // namespace

Dialler::Dialler(Runtime& runtime, const Services& services, Peer& peer, std::vector<Address> given)
    : runtime_(runtime), services_(services), peer_(peer), given_(std::move(given)) {}

Dialler::Dialler(Runtime& runtime, const Services& services, Peer& peer, OpenMethod& method, const method::Route& route)
    : runtime_(runtime), services_(services), peer_(peer), given_{route.remote}, single_attempt_(true) {
  paths_.set_only(method, route);
}

Dialler::~Dialler() {
  drop_dials();
  for (const Path& path : paths_) {
    if (path.link != nullptr) path.link->set_watcher(nullptr);
  }
}

std::vector<Address> Dialler::known() const {
  std::vector<Address> all = given_;
  std::ranges::copy_if(learned_, std::back_inserter(all),
                       [&](const Address& address) { return std::ranges::count(given_, address) == 0; });
  return all;
}

bool Dialler::is_refused(Clock::time_point since) const {
  const auto has_failed = [&](const Path& path) {
    const bool is_answering = path.link != nullptr && path.link->has_opened();
    return path.error && path.failed_at >= since && !is_answering;
  };
  return std::ranges::all_of(paths_, has_failed) && std::ranges::any_of(paths_, &Path::refused);
}

void Dialler::schedule() {
  services_.timers.set(*this, {});
  runtime_.work.raise();
}

void Dialler::cancel(Op& op, Error why) {
  schedule();
  runtime_.operations.fail(op, std::move(why));
}

std::string Dialler::describe_wait() const {
  const std::string attempts = explain();
  return fmt::format("a connection to {}{}", peer_.name, attempts.empty() ? "" : " (" + attempts + ")");
}

void Dialler::on_first_parked() {
  parked_since_ = now();
  schedule();
}

void Dialler::look_again_at(Clock::time_point when) {
  if (when > now()) next_look_ = std::min(next_look_, when);
}

// ---- Deciding ----

void Dialler::drive() {
  const auto timeout = runtime_.options.timeout;
  Channel* const channel = peer_.live_channel();
  const bool up = channel != nullptr && channel->is_up();
  up_since_ = up ? std::min(up_since_, now()) : never;
  next_look_ = never;
  if (channel == nullptr) match_leftovers();
  if (!up && !peer_.parked.empty()) give_up_if_due(channel);
  const bool is_idle = channel == nullptr && peer_.parked.empty();
  sought_since_ = up || is_idle ? never : std::min(sought_since_, now());
  if (is_idle) return drop_dials();
  if (!peer_.parked.empty()) look_again_at(parked_since_ + timeout);

  if (!single_attempt_ && (!planned_at_ || now() - *planned_at_ >= replan_interval)) {
    paths_.plan(services_.methods, known());
    planned_at_ = now();
  }
  drop_slow_dials();
  dial_wanted_paths(channel);
  if (up) {
    release_parked(*channel);
    announce_fallback(*channel);
  }
  // Rails come and go unannounced, so look again for as long as another could be of use.
  const auto is_better = [&](const Address& address) {
    const OpenMethod* const method = services_.methods.find(address.method);
    return method != nullptr && method->rank < channel->links().carrier()->method().rank;
  };
  if (!up || channel->wants_every_rail() || std::ranges::any_of(known(), is_better))
    look_again_at(now() + replan_interval);
  if (!is_linked()) services_.timers.set(*this, next_look_);
}

void Dialler::dial_wanted_paths(const Channel* channel) {
  const bool up = channel != nullptr && channel->is_up();
  for (Path& path : paths_) {
    if (path.link != nullptr || !path.planned || (single_attempt_ && path.error)) continue;
    const bool is_wanted = up ? wanted_while_up(path, *channel) : wanted_while_down(path, channel);
    if (!is_wanted) continue;
    if (now() >= path.retry_at(up)) {
      dial(path);
    } else {
      look_again_at(path.retry_at(up));
    }
  }
}

bool Dialler::wanted_while_down(const Path& path, const Channel* channel) {
  const bool first_contact = channel == nullptr;
  // Paths take turns for half of the time that is left, or silent ones could use all of it up.
  const auto give_up_at = (first_contact ? sought_since_ : channel->liveness().down_since()) + runtime_.options.timeout;
  const auto turns_end = sought_since_ + (give_up_at - sought_since_) / 2;
  const bool takes_turns = now() < turns_end;
  look_again_at(turns_end);
  for (const Path& other : paths_) {
    if (takes_turns && path.route.introduction_only && !other.route.introduction_only && !other.error) return false;
    // After a break every rail is tried at once. A first contact waits for the best.
    if (!other.is_dialling() || !(first_contact || same_rail(path, other))) continue;
    const bool answered = other.link->has_opened() && same_rail(path, other);
    const bool has_head_start = !other.error && now() < other.link->created_at() + head_start;
    look_again_at(other.link->created_at() + head_start);
    if (answered || (takes_turns && has_head_start)) return false;
  }
  return true;
}

bool Dialler::wanted_while_up(const Path& path, const Channel& channel) {
  const unsigned in_use = channel.links().carrier()->method().rank;
  if (path.route.introduction_only || path.method->rank > in_use || channel.life().is_closing()) return false;
  if (path.method->rank == in_use && !channel.wants_every_rail()) return false;
  const auto on_this_rail = [&](const Link* link) {
    return &link->method() == path.method && link->info().device == path.route.device;
  };
  if (std::ranges::any_of(channel.links().all(), on_this_rail)) return false;
  return std::ranges::none_of(paths_, [&](const Path& other) {
    return other.is_dialling() &&
           (same_rail(path, other) || (other.method == path.method && !channel.wants_every_rail()));
  });
}

void Dialler::dial(Path& path) {
  const auto link = services_.opener.open_link(*this, *path.method, path.route);
  if (!link) return on_failure(path, link.error(), false);
  path.link = *link;
  path.link->set_watcher(this);
  look_again_at(path.link->created_at() + head_start);
}

void Dialler::drop_slow_dials() {
  for (const Path& path : paths_) {
    if (!path.is_dialling()) continue;
    // It would keep its rail from the address that has taken its place.
    if (!path.planned && !path.link->has_opened()) path.link->fail({Errc::unreachable, "the route has gone"});
    const Clock::duration limit = path.link->has_opened() ? Clock::duration(runtime_.options.timeout) : connect_limit;
    if (now() >= path.link->created_at() + limit) {
      path.link->fail(base::fail(Errc::unreachable, "{} for {}",
                                 path.link->has_opened() ? "the program did not answer" : "no answer",
                                 base::format_time(limit)));
    }
    look_again_at(path.link->created_at() + limit);
  }
}

void Dialler::drop_dials() {
  for (Path& path : paths_) {
    if (!path.is_dialling()) continue;
    path.link->set_watcher(nullptr);
    // The destructor comes here, so the text is short enough to need no allocation.
    std::exchange(path.link, nullptr)->fail({Errc::cancelled, "not needed"});
  }
}

// ---- Parked operations ----

void Dialler::match_leftovers() {
  if (!peer_.channel || peer_.channel->life().state() != Lifecycle::State::ended) return;
  Receiver& receiver = peer_.channel->receiver();
  if (!receiver.matcher().has_unmatched()) return;
  for (auto next = peer_.parked.begin(); next != peer_.parked.end();) (void)receiver.try_leftover(*next++);
}

void Dialler::release_parked(Channel& channel) {
  // They wait a moment for a better rail, or the first transfer would race it over a worse one.
  const bool better_coming = std::ranges::any_of(paths_, [&](const Path& path) {
    return path.is_dialling() && !path.error && path.method->rank < channel.links().carrier()->method().rank;
  });
  if (better_coming && now() < up_since_ + head_start) return look_again_at(up_since_ + head_start);
  while (!peer_.parked.empty()) {
    Op& op = peer_.parked.front();
    peer_.parked.pop_front();
    channel.submit(op);
    channel.mark_dirty();
  }
}

void Dialler::give_up_if_due(const Channel* channel) {
  const auto waited = now() - parked_since_;
  if (waited >= runtime_.options.timeout) {
    fail_parked(base::fail(Errc::unreachable,
                           "cannot reach {} within {}: {}; check that it is running, and its address", peer_.name,
                           base::format_time(runtime_.options.timeout), explain()));
    return;
  }
  if (!runtime_.fails_fast || channel != nullptr || !is_refused(parked_since_)) return;
  // A program that tries again has pauses of its own, so only its first attempt waits for the server.
  if (waited < refusal_limit && !was_refused_) return;
  was_refused_ = true;
  fail_parked(base::fail(Errc::refused, "cannot reach {}: {}; check that it is running, and its address", peer_.name,
                         explain()));
}

void Dialler::fail_parked(const Error& error) {
  while (!peer_.parked.empty()) runtime_.operations.fail(peer_.parked.front(), error);
}

void Dialler::announce_fallback(const Channel& channel) {
  const OpenMethod& in_use = channel.links().carrier()->method();
  if (announced_rank_ == in_use.rank) return;
  announced_rank_.reset();
  for (const OpenMethod& better : services_.methods) {
    if (better.rank >= in_use.rank) return;
    const bool untried = std::ranges::any_of(paths_, [&](const Path& path) {
      return path.method == &better && !path.route.introduction_only && !path.error;
    });
    const std::string why = paths_.explain(&better);
    if (untried || why.empty()) continue;
    announced_rank_ = in_use.rank;
    runtime_.log(better.plugin->traits().host_local ? LogLevel::info : LogLevel::warning,
                 "falling back from {} to {} for {}: {}", better.name, in_use.name, peer_.name, why);
  }
}

// ---- What becomes of links ----

Result<void> Dialler::expect(const Link& link, const wire::Token& identity) {
  const Path& path = paths_.of(link);
  const Channel* const channel = peer_.live_channel();
  const std::optional<wire::Token> expected = channel != nullptr ? channel->ends.peer_identity : learned_from_;
  if (expected == identity) return {};
  // Only an address that the caller gave can lead to a successor, and only once the old peer is silent.
  if (is_given(path) && (channel == nullptr || !channel->is_up())) return {};
  return Error{path.proven ? Errc::refused : Errc::unreachable, "another process answers there"};
}

void Dialler::learn(const wire::Token& identity, std::vector<Address> addresses) {
  schedule();
  if (learned_from_ == identity && learned_ == addresses) return;
  learned_from_ = identity;
  learned_ = std::move(addresses);
  planned_at_.reset();
}

void Dialler::on_link_up(const Link& link) {
  Path& path = paths_.of(link);
  path.proven = true;
  was_refused_ = false;
  path.error.reset();
  schedule();
}

void Dialler::on_link_down(const Link& link) {
  Path& path = paths_.of(link);
  path.link = nullptr;
  if (link.owner().has_failed()) {
    path.failures = 0;
    return schedule();
  }
  if (link.has_joined()) {
    planned_at_.reset();
    if (now() - link.created_at() > steady_after) path.failures = 0;
  }
  on_failure(path, link.cause(), link.has_opened());
}

void Dialler::on_failure(Path& path, Error error, bool had_opened) {
  runtime_.log(LogLevel::debug, "{} from {}: {}", to_string(path.route.remote), path.route.device, error.message);
  ++path.failures;
  path.failed_at = now();
  path.error = std::move(error);
  schedule();
  const Errc code = path.error->code;
  path.refused = !had_opened && (code == Errc::refused || code == Errc::peer_lost);
  if (Channel* const channel = peer_.live_channel()) {
    if (code == Errc::refused && path.proven && !channel->is_up()) {
      channel->fail(base::fail(Errc::peer_lost, "lost {}: it has ended or restarted ({}: {})", peer_.name,
                               to_string(path.route.remote), path.error->message));
    }
  } else if (single_attempt_) {
    fail_parked(*path.error);
  } else if ((code == Errc::authentication || code == Errc::version) && is_given(path)) {
    fail_parked(base::fail(code, "cannot talk to {}: {}", peer_.name, path.error->message));
  }
}

void Dialler::on_channel_failed() {
  learned_.clear();
  learned_from_.reset();
  planned_at_.reset();
  announced_rank_.reset();
  for (Path& path : paths_) path.proven = false;
  schedule();
}

}  // namespace bmi::core
