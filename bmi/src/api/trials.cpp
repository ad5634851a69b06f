#include "api/trials.hpp"

#include <numeric>

#include "api/engine.hpp"
#include "connect/joining.hpp"

namespace bmi::core {
namespace {

constexpr std::size_t trial_bytes = std::size_t{64} << 10U;
/// How many speculative routes are dialled at once, to learn which are silent.
constexpr std::size_t probes_at_once = 64;
/// Enough for the resolver to give up on two name servers, and hear from the third.
constexpr std::chrono::seconds longest_resolution{15};

/// A trial, and the route that it is made on.
struct RouteTrial {
  Trial trial;
  method::Route route{};
  bool is_silent = false;  ///< It is speculative, and nothing has answered on it.
  bool is_inner = false;   ///< It leads to an address that the peer has behind a forwarded port.
};

/// Sends `size` bytes to the peer's echo, and checks what comes back.
class Echoer {
 public:
  Echoer(Engine& engine, PeerId peer, std::size_t size) : engine_(engine), peer_(peer), sent_(size), back_(size) {
    std::iota(sent_.begin(), sent_.end(), std::uint8_t{1});
  }

  Result<Clock::duration> run() {
    const auto start = Clock::now();
    engine_.loop().read_clock();
    // The dialler's own limit comes first, as its message says more.
    const PostOptions how{.deadline = engine_.runtime().clock.now() + 2 * engine_.runtime().options.timeout};
    TRY(engine_.post(Op::Kind::receive, peer_, wire::echo_reply, std::as_bytes(std::span(back_)), how));
    const auto send = engine_.post(Op::Kind::send, peer_, wire::echo_request, std::as_bytes(std::span(sent_)), how);
    std::optional<Error> error = send ? std::nullopt : std::optional(send.error());
    for (Completion completion; !engine_.pending().empty() || engine_.runtime().operations.has_completions();) {
      if (error) engine_.runtime().operations.for_each_pending([&](Op& op) { engine_.loop().cancel(op, *error); });
      if (engine_.wait({&completion, 1}, engine_.runtime().options.timeout) == 1 && !error) error = completion.error;
    }
    if (error) return *error;
    const auto took = Clock::now() - start;
    if (back_ != sent_) return Error{Errc::protocol, "the bytes came back changed"};
    return took;
  }

 private:
  Engine& engine_;
  PeerId peer_;
  std::vector<std::uint8_t> sent_;
  std::vector<std::uint8_t> back_;
};

Result<void> exercise(Engine& engine, PeerId peer, Trial& trial, std::chrono::milliseconds measure) {
  Echoer small(engine, peer, 8);
  trial.round_trip = Clock::duration::max();
  for (int repeat = 0; repeat < 4; ++repeat) {
    const auto took = small.run();
    TRY(took);
    trial.round_trip = std::min(trial.round_trip, *took);
  }
  if (const auto bulk = Echoer(engine, peer, trial_bytes).run(); !bulk) {
    return base::fail(bulk.error().code,
                      "small messages cross, but 64 KiB does not; compare the MTUs along the path: {}",
                      bulk.error().message);
  }
  // Messages grow while they are quick, so that a slow rail does not overrun `measure`.
  Clock::duration spent{};
  double moved = 0;
  for (std::size_t size = trial_bytes; spent < measure; size = std::min(2 * size, wire::max_echo_bytes)) {
    Echoer large(engine, peer, size);
    for (bool grow = false; !grow && spent < measure;) {
      const auto took = large.run();
      TRY(took);
      spent += *took;
      moved += 2 * static_cast<double>(size);
      grow = size < wire::max_echo_bytes && *took < measure / 16;
    }
    trial.bytes_per_second = moved / std::chrono::duration<double>(spent).count();
  }
  return {};
}

Result<PeerId> add_peer(Engine& engine, const method::Route& route) {
  OpenMethod* const method = engine.methods().find(route.remote.method);
  if (method == nullptr) return base::fail(Errc::unavailable, "{} is no longer available", route.remote.method);
  return engine.peers().add_for_trial(*method, route);
}

Result<void> run_trial(const Options& options, Platform& platform, RouteTrial& one, std::chrono::milliseconds measure) {
  const auto opened = Engine::open(options, platform);
  TRY(opened);
  Engine& engine = **opened;
  const auto peer = add_peer(engine, one.route);
  TRY(peer);
  auto outcome = exercise(engine, *peer, one.trial, measure);
  (void)engine.close();
  return outcome;
}

/// Dials all of `batch` at once, so that the silent ones share one wait.
Result<void> find_silent(const Options& options, Platform& platform, std::span<RouteTrial* const> batch) {
  const auto opened = Engine::open(options, platform);
  TRY(opened);
  Engine& engine = **opened;
  std::map<PeerId, RouteTrial*> waiting;
  for (RouteTrial* one : batch) {
    // An introduction makes no channel, so the receive ends as soon as the dial does, however that goes.
    method::Route route = one->route;
    route.introduction_only = true;
    const auto peer = add_peer(engine, route);
    TRY(peer);
    TRY(engine.post(Op::Kind::receive, *peer, wire::echo_reply, ConstBytes(), {}));
    waiting.emplace(*peer, one);
  }
  while (!waiting.empty()) {
    Completion ended;
    (void)engine.wait({&ended, 1}, options.timeout);
    std::erase_if(waiting, [&](const auto& entry) {
      const PeerEntry& peer = *engine.peers().find(entry.first);
      if (!peer.parked.empty()) return false;
      const std::optional<Path::Failure>& failure = peer.dialler->paths().begin()->failure;
      if (failure && failure->was_answered()) return true;
      entry.second->is_silent = true;
      entry.second->trial.error = failure ? failure->error : Error{Errc::unreachable, "no answer"};
      return true;
    });
  }
  (void)engine.close();
  return {};
}

/// Two ports on separate fabrics are no fault, provided that one of them is shown to work.
bool is_excused(const Trial& silent, std::span<const RouteTrial> all) {
  return std::ranges::any_of(all, [&](const RouteTrial& other) {
    const Trial& trial = other.trial;
    const bool shares_a_port = trial.device == silent.device || trial.remote == silent.remote;
    return !trial.error && trial.remote.method == silent.remote.method && shares_a_port;
  });
}

/// A name that does not resolve is what the trials have found, so it is not tried again.
Result<PeerId> resolve_and_look_up(Engine& engine, std::string_view addresses) {
  auto given = engine.methods().read_peer(addresses);
  TRY(given);
  NamedAddresses named(engine.resolver(), *std::move(given));
  named.refresh({});
  engine.resolver().await(longest_resolution, [&] { return !named.is_pending(); });
  return engine.peers().lookup_resolved(addresses);
}

Result<std::vector<RouteTrial>> plan_trials(const Options& options, Platform& platform, std::string_view addresses) {
  const auto opened = Engine::open(options, platform);
  TRY(opened);
  Engine& engine = **opened;
  const auto peer = resolve_and_look_up(engine, addresses);
  TRY(peer);
  (void)Echoer(engine, *peer, 0).run();  // If it fails, the trials say why for each pair.
  const Dialler& dialler = *engine.peers().find(*peer)->dialler;
  const std::vector<Address> known = dialler.known();

  std::vector<RouteTrial> all;
  for (OpenMethod& open : engine.methods()) {
    std::vector<Address> remote;
    std::ranges::copy_if(known, std::back_inserter(remote),
                         [&](const Address& one) { return one.method == open.name; });
    if (remote.empty()) continue;
    const method::RoutePlan plan = open.method->plan(remote);
    for (const auto& route : plan.routes) {
      if (route.introduction_only) continue;
      all.push_back({{.device = route.device, .remote = route.remote, .tried = true}, route});
      all.back().is_inner = dialler.is_forwarded() && !dialler.is_given(route.remote);
    }
    for (const auto& [device, address, reason] : plan.ruled_out) {
      all.push_back({{.device = device, .remote = address, .error = Error{Errc::unreachable, reason}}});
    }
  }
  (void)engine.close();
  return all;
}

}  // namespace

Result<std::vector<Trial>> run_trials(Options options, Platform& platform, std::string_view addresses,
                                      std::chrono::milliseconds measure) {
  auto all = plan_trials(options, platform, addresses);
  TRY(all);
  options.log = nullptr;  // Each trial would repeat what opening the methods has said.

  std::vector<RouteTrial*> speculative;
  for (RouteTrial& one : *all) {
    if (one.route.dialling == method::Dialling::speculative) speculative.push_back(&one);
  }
  for (std::span<RouteTrial* const> rest = speculative; !rest.empty();) {
    const auto batch = rest.first(std::min(rest.size(), probes_at_once));
    TRY(find_silent(options, platform, batch));
    rest = rest.subspan(batch.size());
  }

  for (RouteTrial& one : *all) {
    if (one.trial.error) continue;
    if (const auto outcome = run_trial(options, platform, one, measure); !outcome) {
      one.trial.error = outcome.error();
      one.trial.round_trip = {};
    }
  }

  std::vector<Trial> trials;
  for (const RouteTrial& one : *all) {
    trials.push_back(one.trial);
    Trial& trial = trials.back();
    if (one.is_silent && is_excused(trial, *all)) trial.tried = false;
    if (trial.error && trial.error->message == introduced().message) {
      trial.tried = false;
      trial.error->message = "the peer's `devices` or `interfaces` leaves that port out";
    } else if (trial.error && one.is_inner) {
      trial.tried = false;
      trial.error->message = "the peer has this address behind a forwarded port: " + trial.error->message;
    }
  }
  return trials;
}

}  // namespace bmi::core
