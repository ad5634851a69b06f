#include "keeper_link.hpp"

namespace pfs::client {
namespace {

using namespace std::chrono_literals;

constexpr rpc::Duration canvass_poll_interval = 25ms;
constexpr rpc::Duration greeting_interval = 200ms;
/// After so long an informant is passed over, and after twice that its answer is no news.
constexpr rpc::Duration greeting_patience = 1s;
/// An informant may be one that the new keeper cannot reach, so none is kept for ever.
constexpr unsigned answers_per_informant = 8;
/// The least time that other servers get to say who the keeper is.
constexpr rpc::Duration shortest_canvass = 1s;
constexpr unsigned max_resends = 256;

/// Time as this thread has lived it. A stopped process must not wake to find that it has waited long enough.
class Stopwatch {
 public:
  explicit Stopwatch(rpc::Runtime& runtime) : runtime_(runtime), read_at_(runtime.now()) {}

  /// Call this every few polls.
  rpc::Duration read() {
    const rpc::Instant now = runtime_.now();
    return lived_ += std::min(now - std::exchange(read_at_, now), 8 * canvass_poll_interval);
  }

 private:
  rpc::Runtime& runtime_;
  rpc::Instant read_at_;
  rpc::Duration lived_{};
};

}  // namespace

std::optional<Server> KeeperLink::keeper() const {
  const std::scoped_lock lock(mutex_);
  return keeper_ ? servers_.find(*keeper_) : std::nullopt;
}

void KeeperLink::set_keeper(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  keeper_ = name;
}

// ---- Asking who it is ----

void KeeperLink::greet(Probe& probe, const std::string& server) {
  probe.server = server;
  probe.asked_at = caller_.runtime().now();
  const auto found = servers_.find(server);
  probe.call = found ? caller_.start(*found, protocol::Hello{}, {Need::impatient}) : nullptr;
}

/// Whether it is time for the probe's next greeting.
bool KeeperLink::take_answer(Probe& probe) {
  const rpc::Instant now = caller_.runtime().now();
  const rpc::Duration age = now - probe.asked_at;
  if (!probe.call) return probe.server.empty() || age >= greeting_interval;
  if (!probe.call->is_settled() && age < greeting_patience) return false;
  const CallPtr call = std::exchange(probe.call, nullptr);
  const auto reply = call->is_settled() && age < 2 * greeting_patience ? caller_.await<protocol::Hello>(call) : Error{};
  const bool is_ours = reply && reply->file_system == caller_.file_system();
  probe.answers = is_ours && (reply->may_keep || reply->keeper) ? probe.answers + 1 : answers_per_informant;
  if (!is_ours) return age >= greeting_interval;

  if (reply->keeps_namespace && probe.asked_at >= confirmed_at_) {
    keeper_ = probe.server;
    confirmed_at_ = probe.asked_at;
  }
  if (reply->may_keep) may_elect_at_ = now;
  if (!reply->trouble.empty()) trouble_ = Caller::blame(*call->route, {Errc::unreachable, reply->trouble});
  if (reply->keeper && reply->keeper->name != keeper_) {
    servers_.learn(*reply->keeper);
    hint_ = reply->keeper->name;
  }
  return age >= greeting_interval;
}

// A few informants are enough, since a keeper surveys every server. So thousands of clients open few connections.
KeeperLink::News KeeperLink::canvass() {
  const std::scoped_lock lock(mutex_);
  for (Probe& informant : informants_) {
    if (!take_answer(informant)) continue;
    const bool moves_on = informant.server.empty() || informant.answers >= answers_per_informant;
    if (moves_on) informant.answers = 0;
    greet(informant, moves_on ? servers_.name_at(turn_++) : informant.server);
  }
  const bool is_free = take_answer(direct_);
  if (hint_ && (is_free || direct_.server == keeper_)) {
    greet(direct_, *std::exchange(hint_, std::nullopt));
  } else if (is_free && keeper_) {
    greet(direct_, *keeper_);
  }
  return {keeper_, confirmed_at_, may_elect_at_ && caller_.runtime().now() - *may_elect_at_ < 4 * greeting_patience};
}

Result<Server> KeeperLink::await_election() {
  rpc::Runtime& runtime = caller_.runtime();
  for (Stopwatch waited(runtime);; runtime.sleep(canvass_poll_interval)) {
    const News news = canvass();
    if (news.keeper) return *keeper();
    if (waited.read() > (news.may_elect ? timeout_ : shortest_canvass)) break;
  }
  const std::scoped_lock lock(mutex_);
  return about("no server keeps the namespace",
               trouble_.value_or(
                   Error{Errc::unreachable, "none has taken over; if the last one runs, open its port or stop it"}));
}

// ---- Following a call ----

std::optional<Error> KeeperLink::miss_of(rpc::Call& call) const {
  const auto message = call.wait(caller_.runtime());
  if (!message) return message.error().code == Errc::unreachable ? std::optional(message.error()) : std::nullopt;
  const auto failure = protocol::failure_in(*message);
  return failure && (failure->code == Errc::not_keeper || failure->code == Errc::wrong_server) ? failure : std::nullopt;
}

rpc::Duration KeeperLink::patience_of(const rpc::Call& call) const {
  const bool is_patient =
      call.need == Need::awaited || call.need == Need::unless_lost || (call.need == Need::brief_if_lost && !is_lost_);
  return is_patient ? timeout_ : rpc::short_patience;
}

// The request keeps its serial, so a keeper that finds it done gives the first reply again.
Result<void> KeeperLink::resend(KeeperCall& call) {
  const rpc::Call& earlier = *call.call_;
  if (caller_.runtime().uptime() - call.sent_at_ > protocol::longest_retry) {
    return Caller::blame(*earlier.route,
                         {Errc::unreachable, "the keeper has changed, and the request is too old to repeat safely"});
  }
  call.options_.serial = earlier.serial;
  call.options_.is_repeat = true;
  call.call_ = caller_.start(*keeper(), earlier.op,
                             earlier.pulled.empty() ? ConstBytes(call.attached_) : earlier.pulled, call.options_);
  return {};
}

Error KeeperLink::give_up(const rpc::Call& call, const Error& miss, const News& news) {
  if (call.need <= Need::unless_lost) is_lost_ = true;
  Error error = Caller::blame(*call.route, miss);
  if (error.code == Errc::not_keeper) error.code = Errc::unreachable;
  const std::scoped_lock lock(mutex_);
  if (!news.may_elect) return error;
  return fail(Errc::unreachable, "{}; no server has taken over{}", error.message,
              trouble_ ? ": " + trouble_->message : "");
}

Result<void> KeeperLink::follow(KeeperCall& call, const std::atomic<bool>* is_abandoned) {
  rpc::Runtime& runtime = caller_.runtime();
  Stopwatch waited(runtime);
  rpc::Duration wait = trusted_time - std::min<rpc::Duration>(runtime.uptime() - call.sent_at_, trusted_time);
  rpc::Instant missed_at = rpc::Instant::max();
  for (unsigned resends = 0;; wait = canvass_poll_interval) {
    const bool is_settled = call.call_->wait_for(runtime, wait);
    const auto miss = is_settled ? miss_of(*call.call_) : std::nullopt;
    if (is_settled && !miss) {
      is_lost_ = false;
      return {};
    }
    if (is_abandoned != nullptr && *is_abandoned) return Error{Errc::cancelled, "interrupted"};
    if (miss) missed_at = std::min(missed_at, runtime.now());

    const News news = canvass();
    const bool expects_keeper = news.may_elect || (miss && miss->code == Errc::not_keeper);
    const bool has_time = waited.read() <= (expects_keeper ? patience_of(*call.call_) : shortest_canvass);
    const bool is_back = miss && expects_keeper && has_time && news.confirmed_at >= missed_at;
    if ((news.keeper != call.call_->route->name || is_back) && resends < max_resends) {
      ++resends;
      TRY(resend(call));
      missed_at = rpc::Instant::max();
    } else if (miss && !has_time) {
      return give_up(*call.call_, *miss, news);
    } else if (miss) {
      runtime.sleep(canvass_poll_interval);
    }
  }
}

}  // namespace pfs::client
