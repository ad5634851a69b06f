#include "connect/dialler.hpp"

#include <base/text.hpp>

#include "connect/dial_policy.hpp"

namespace bmi::core {
namespace {

/// How long a transport may take to connect. The handshake after it may take all of `timeout`.
constexpr std::chrono::seconds connect_limit{4};
constexpr std::chrono::seconds replan_interval{1};
/// How long a context that fails fast goes on dialling a closed port, for a server that is just starting.
constexpr std::chrono::milliseconds refusal_limit{500};
/// How long a first contact waits for fresh answers before it dials the addresses that it has. An old one may have
/// passed to another host, and a name that is still missing may be that of a better rail.
constexpr std::chrono::milliseconds names_head_start{250};

}  // namespace

Dialler::Dialler(Runtime& runtime, const Services& services, Peer& peer, std::vector<GivenAddress> given,
                 std::function<void()> on_resolved)
    : runtime_(runtime),
      services_(services),
      peer_(peer),
      named_(services.resolver, std::move(given), [this] { on_name_answered(); }),
      on_resolved_(std::move(on_resolved)) {
  take_resolved();
  named_.outdate({});
  named_.refresh(services_.resolver.retry_interval());
}

Dialler::Dialler(Runtime& runtime, const Services& services, Peer& peer, OpenMethod& method, const method::Route& route)
    : runtime_(runtime),
      services_(services),
      peer_(peer),
      named_(services.resolver, {}),
      given_{route.remote},
      single_attempt_(true) {
  paths_.set_only(method, route);
}

Dialler::~Dialler() {
  drop_dials();
  for (const Path& path : paths_) {
    for (Link* link : path.links) link->set_watcher(nullptr);
  }
}

std::vector<Address> Dialler::known() const {
  std::vector<Address> all = given_;
  std::ranges::copy_if(learned_, std::back_inserter(all), [&](const Address& address) { return !is_given(address); });
  return all;
}

bool Dialler::is_forwarded() const {
  const Channel* const channel = peer_.live_channel();
  if (channel == nullptr || channel->ends.same_host) return false;
  return std::ranges::any_of(paths_, [&](const Path& path) {
    const auto is_the_same = [&](const Address& told) { return without_zone(told) == without_zone(path.route.remote); };
    return path.proven && path.given && std::ranges::none_of(learned_, is_the_same);
  });
}

std::string Dialler::explain() const {
  const std::string of_names = named_.explain();
  const std::string of_paths = paths_.explain();
  return of_names + (of_names.empty() || of_paths.empty() ? "" : "; ") + of_paths;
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

// ---- Names ----

void Dialler::on_name_answered() {
  has_new_answer_ = true;
  schedule();
}

void Dialler::take_resolved() {
  std::vector<Address> resolved = named_.resolved();
  if (resolved != given_) {
    listing_.assign(peer_.id, resolved);
    given_ = std::move(resolved);
    planned_at_.reset();
  }
  if (std::exchange(has_turned_down_, false)) forgive_misses();
}

void Dialler::outdate_names(bool is_up, bool is_idle) {
  if (is_up) {
    has_been_up_ = true;
  } else if (has_been_up_) {
    named_.outdate({});
    has_been_up_ = false;
    // Even if nothing waits for the peer, since its successor may dial us.
    if (!peer_.released) named_.refresh({});
  } else if (!is_idle && sought_since_ == never) {
    // The pause keeps a caller that tries again and again from asking as often.
    named_.outdate(services_.resolver.retry_interval());
  }
}

bool Dialler::accept_at(const Address& address, const wire::Token& identity) {
  using Standing = NamedAddresses::Standing;
  if (!named_.has_names() || last_identity_ == identity) return true;
  if (has_been_up_) named_.outdate({});  // The peer has gone down since drive() last ran.
  const Standing standing = named_.standing_of(address);
  if (standing == Standing::unconfirmed) unconfirmed_ = {address, identity};
  return standing >= Standing::unconfirmed;
}

void Dialler::confirm_peer() {
  using Standing = NamedAddresses::Standing;
  Channel* const channel = peer_.live_channel();
  if (!unconfirmed_ || channel == nullptr || channel->ends.peer_identity != unconfirmed_->identity) return;
  const Standing standing = named_.standing_of(unconfirmed_->address);
  if (standing == Standing::confirmed) return unconfirmed_.reset();
  if (standing == Standing::absent) {
    channel->fail(base::fail(Errc::peer_lost, "lost {}: its name no longer leads to {}", peer_.name,
                             to_string(unconfirmed_->address)));
    unconfirmed_.reset();
    last_identity_.reset();
    return;
  }
  const Clock::duration interval = services_.resolver.retry_interval();
  named_.refresh(interval);
  look_again_at(now() + interval);
}

bool Dialler::follow_names(const Channel* channel) {
  if (!named_.has_names()) return false;
  const Clock::duration interval = services_.resolver.retry_interval();
  named_.refresh(interval);
  look_again_at(now() + interval);
  if (given_.empty() && !named_.is_pending() && !has_warned_of_names_) {
    has_warned_of_names_ = true;
    runtime_.log(LogLevel::warning, "{}; trying again for up to {}", named_.explain(),
                 base::format_time(runtime_.options.timeout));
  }
  const auto head_start_ends =
      sought_since_ + std::min<Clock::duration>(names_head_start, runtime_.options.timeout / 4);
  if (channel != nullptr || !named_.is_pending() || now() >= head_start_ends) return false;
  look_again_at(head_start_ends);
  return true;
}

// ---- Deciding ----

void Dialler::drive() {
  const auto timeout = runtime_.options.timeout;
  next_look_ = never;
  if (has_new_answer_) {
    take_resolved();
    if (peer_.live_channel() == nullptr && !peer_.released) {
      // The answer may be to a query that began too early to count. Only then does this ask again.
      named_.refresh(Clock::duration::max());
      if (on_resolved_) on_resolved_();
    }
    has_new_answer_ = false;
  }
  confirm_peer();
  Channel* const channel = peer_.live_channel();
  const bool up = channel != nullptr && channel->is_up();
  up_since_ = up ? std::min(up_since_, now()) : never;
  if (channel == nullptr) match_leftovers();
  if (!up && !peer_.parked.empty()) give_up_if_due(channel);
  const bool is_idle = channel == nullptr && peer_.parked.empty();
  outdate_names(up, is_idle);
  sought_since_ = up || is_idle ? never : std::min(sought_since_, now());
  if (is_idle) return drop_dials();
  if (!peer_.parked.empty()) look_again_at(parked_since_ + timeout);

  const bool awaits_names = !up && follow_names(channel);
  if (!single_attempt_ && (!planned_at_ || now() - *planned_at_ >= replan_interval)) plan();
  drop_slow_dials();
  if (!awaits_names) dial_due_paths(channel);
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

void Dialler::plan() {
  paths_.plan(services_.methods, known());
  for (Path& path : paths_) path.given = is_given(path.route.remote);
  planned_at_ = now();
}

void Dialler::dial_due_paths(const Channel* channel) {
  const DialPolicy policy(runtime_.options, paths_, channel, sought_since_);
  const bool up = channel != nullptr && channel->is_up();
  std::vector<Path*> order;
  for (Path& path : paths_) {
    if (!single_attempt_ || !path.failure) order.push_back(&path);
  }
  if (up) {
    // Rails get first links before further ones. And where paths take turns, two silent ones must not take them all.
    std::ranges::stable_sort(
        order, {}, [](const Path* path) { return std::pair(!path->links.empty(), path->backoff.misses_while_up()); });
  }
  // A dial changes what is due for the paths before it too.
  Clock::time_point next_due = never;
  for (bool has_dialled = true; has_dialled;) {
    has_dialled = false;
    next_due = never;
    for (Path* path : order) {
      const Clock::time_point due_at = policy.due_at(*path);
      if (due_at <= now()) {
        dial(*path);
        has_dialled = true;
      } else {
        next_due = std::min(next_due, due_at);
      }
    }
  }
  look_again_at(next_due);
}

void Dialler::dial(Path& path) {
  const auto link = services_.opener.open_link(*this, *path.method, path.route);
  if (!link) return on_miss(path, link.error(), false);
  path.dial = *link;
  path.dial->set_watcher(this);
  look_again_at(path.dial->created_at() + DialPolicy::head_start);
}

void Dialler::drop_slow_dials() {
  for (const Path& path : paths_) {
    Link* const link = path.dial;
    if (link == nullptr) continue;
    // It would keep its rail from the address that has taken its place.
    const bool may_join = link->has_opened() && peer_.live_channel() != nullptr;
    if (!path.planned && !may_join) link->fail({Errc::unreachable, "the route has gone"});
    const Clock::duration limit = link->has_opened() ? Clock::duration(runtime_.options.timeout) : connect_limit;
    if (now() >= link->created_at() + limit) {
      link->fail(base::fail(Errc::unreachable, "{} for {}",
                            link->has_opened() ? "the program did not answer" : "no answer", base::format_time(limit)));
    }
    look_again_at(link->created_at() + limit);
  }
}

void Dialler::drop_dials() {
  for (Path& path : paths_) path.drop_dial();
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
  Clock::time_point release_at;
  for (const Path& path : paths_) {
    if (path.dial == nullptr || path.failure || path.method->rank >= channel.links().carrier()->method().rank) continue;
    const bool is_doubtful = path.is_guess() && !path.has_open_dial();
    release_at =
        std::max(release_at, up_since_ + (is_doubtful ? DialPolicy::short_head_start : DialPolicy::head_start));
  }
  if (now() < release_at) return look_again_at(release_at);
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
  if (!runtime_.fails_fast || channel != nullptr || !paths_.is_refused(parked_since_)) return;
  // A program that tries again has pauses of its own, so only its first attempt waits for the server.
  if (waited < refusal_limit && !was_refused_) return look_again_at(parked_since_ + refusal_limit);
  was_refused_ = true;
  fail_parked(base::fail(Errc::refused, "cannot reach {}: {}; check that it is running, and its address", peer_.name,
                         explain()));
}

void Dialler::fail_parked(const Error& error) {
  while (!peer_.parked.empty()) runtime_.operations.fail(peer_.parked.front(), error);
  peer_.discards = {};
}

void Dialler::announce_fallback(const Channel& channel) {
  const OpenMethod& in_use = channel.links().carrier()->method();
  if (announced_rank_ == in_use.rank) return;
  announced_rank_.reset();
  for (const OpenMethod& better : services_.methods) {
    if (better.rank >= in_use.rank) return;
    const bool untried = std::ranges::any_of(paths_, [&](const Path& path) {
      return path.method == &better && path.planned && !path.route.introduction_only && !path.failure;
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
  if (is_given(path.route.remote) && (channel == nullptr || !channel->is_up())) {
    if (accept_at(path.route.remote, identity)) return {};
    has_turned_down_ = true;
    return Error{Errc::unreachable, "a process answers there, but the name server has yet to confirm that address"};
  }
  return Error{path.proven ? Errc::refused : Errc::unreachable, "another process answers there"};
}

// The listener learns of a link from our proof, so one that stops short of that costs it nothing.
Result<void> Dialler::claim_rail(const Link& link) {
  Path& path = paths_.of(link);
  const auto is_alive = [](const Link* one) { return !one->has_failed(); };
  const bool is_taken = std::ranges::any_of(paths_, [&](const Path& other) {
    if (&other == &path || !other.shares_rail(path)) return false;
    return (other.claims_rail && is_alive(other.dial)) || std::ranges::any_of(other.links, is_alive);
  });
  if (is_taken) {
    path.drop_dial();
    return link.cause();
  }
  path.claims_rail = true;
  return {};
}

void Dialler::learn(const wire::Token& identity, std::vector<Address> addresses) {
  schedule();
  last_identity_ = identity;
  if (learned_from_ == identity && learned_ == addresses) return;
  learned_from_ = identity;
  learned_ = std::move(addresses);
  planned_at_.reset();
}

void Dialler::on_link_up(const Link& link) {
  Path& path = paths_.of(link);
  path.links.push_back(path.dial);
  path.dial = nullptr;
  path.claims_rail = false;
  for (Path& other : paths_) {
    if (other.shares_rail(path)) other.drop_dial();
  }
  const Channel* const channel = peer_.live_channel();
  const bool was_down = channel == nullptr || !channel->is_up();
  if (was_down && path.backoff.misses() > 0) forgive_misses();
  path.proven = true;
  path.failure.reset();
  path.backoff.on_joined();
  has_been_up_ = true;
  was_refused_ = false;
  has_warned_of_names_ = false;
  schedule();
}

// The peer was out of reach even by a path that works, so what the others have met says nothing against them.
// A better one that happens to be pausing is thus tried at once, before any fall back is announced.
void Dialler::forgive_misses() {
  for (Path& path : paths_) {
    if (path.backoff.misses() == 0) continue;
    path.backoff.reset();
    path.failure.reset();
  }
}

void Dialler::on_link_down(const Link& link) {
  Path& path = paths_.of(link);
  if (path.dial == &link) {
    path.dial = nullptr;
    path.claims_rail = false;
    return on_miss(path, link.cause(), link.has_opened());
  }
  path.links.erase(std::ranges::find(path.links, &link));
  if (link.owner().has_failed()) return schedule();  // Its channel has ended, which is no fault of the path.
  planned_at_.reset();
  path.backoff.on_link_lost(now(), link.created_at());
  on_failure(path, link.cause(), true);
}

void Dialler::on_miss(Path& path, Error error, bool had_opened) {
  const Channel* const channel = peer_.live_channel();
  path.backoff.on_miss(now(), channel != nullptr && channel->is_up());
  on_failure(path, std::move(error), had_opened);
}

void Dialler::on_failure(Path& path, Error error, bool had_opened) {
  runtime_.log(LogLevel::debug, "{} from {}: {}", to_string(path.route.remote), path.route.device, error.message);
  path.failure = {std::move(error), now(), had_opened};
  schedule();
  const Error& cause = path.failure->error;
  if (Channel* const channel = peer_.live_channel()) {
    if (cause.code == Errc::refused && path.proven && !channel->is_up()) {
      channel->fail(base::fail(Errc::peer_lost, "lost {}: it has ended or restarted ({}: {})", peer_.name,
                               to_string(path.route.remote), cause.message));
    }
  } else if (single_attempt_) {
    fail_parked(cause);
  } else if ((cause.code == Errc::authentication || cause.code == Errc::version) && is_given(path.route.remote)) {
    fail_parked(base::fail(cause.code, "cannot talk to {}: {}", peer_.name, cause.message));
  }
}

void Dialler::on_channel_failed() {
  learned_.clear();
  learned_from_.reset();
  planned_at_.reset();
  announced_rank_.reset();
  paths_.forget_history();
  schedule();
}

}  // namespace bmi::core
