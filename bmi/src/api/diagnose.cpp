#include <bmi/diagnose.hpp>
#include <numeric>

#include "api/engine.hpp"

namespace bmi {
namespace {

using namespace core;

constexpr std::size_t trial_bytes = std::size_t{64} << 10U;
/// A table of many dead pairs should not take many timeouts.
constexpr std::chrono::milliseconds longest_trial{5000};

/// Sends `size` bytes to the peer's echo, and checks what comes back.
class Echoer {
 public:
  Echoer(Engine& engine, PeerId peer, std::size_t size) : engine_(engine), peer_(peer), sent_(size), back_(size) {
    std::iota(sent_.begin(), sent_.end(), std::uint8_t{1});
  }

  Result<Clock::duration> run() {
    const auto start = Clock::now();
    // The dialler's own limit comes first, as its message says more.
    const PostOptions how{.deadline = start + 2 * engine_.runtime().options.timeout};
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

Result<void> run_trial(const Options& options, Trial& trial, std::chrono::milliseconds measure) {
  const auto opened = Engine::open(options, real_platform());
  TRY(opened);
  Engine& engine = **opened;
  OpenMethod* const method = engine.methods().find(trial.remote.method);
  if (method == nullptr) return base::fail(Errc::unavailable, "{} is no longer available", trial.remote.method);
  const auto peer = engine.peers().add_for_trial(*method, {trial.device, trial.remote});
  TRY(peer);
  auto outcome = exercise(engine, *peer, trial, measure);
  (void)engine.close();
  return outcome;
}

Result<std::vector<Trial>> plan_trials(const Options& options, std::string_view addresses) {
  const auto opened = Engine::open(options, real_platform());
  TRY(opened);
  Engine& engine = **opened;
  const auto peer = engine.peers().lookup(addresses);
  TRY(peer);
  (void)Echoer(engine, *peer, 0).run();  // If it fails, the trials say why for each pair.
  const std::vector<Address> known = engine.peers().find(*peer)->dialler->known();

  std::vector<Trial> trials;
  for (OpenMethod& open : engine.methods()) {
    std::vector<Address> remote;
    std::ranges::copy_if(known, std::back_inserter(remote),
                         [&](const Address& one) { return one.method == open.name; });
    if (remote.empty()) continue;
    const method::RoutePlan plan = open.method->plan(remote);
    for (const auto& route : plan.routes) {
      if (!route.introduction_only) trials.push_back({.device = route.device, .remote = route.remote, .tried = true});
    }
    for (const auto& [device, address, reason] : plan.ruled_out) {
      trials.push_back({.device = device, .remote = address, .error = Error{Errc::unreachable, reason}});
    }
  }
  (void)engine.close();
  return trials;
}

}  // namespace

Result<std::vector<MethodSurvey>> survey(Options options) try {
  const auto in_force = with_environment(std::move(options));
  TRY(in_force);
  std::vector<MethodSurvey> surveys;
  for (const auto& name : in_force->methods) {
    const auto plugin = real_platform().load(name);
    surveys.push_back(plugin ? (*plugin)->survey(*in_force) : MethodSurvey{.error = plugin.error()});
    surveys.back().method = name;
  }
  return surveys;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

Result<std::vector<Trial>> try_peer(Options options, std::string_view addresses,
                                    std::chrono::milliseconds measure) try {
  auto in_force = with_environment(std::move(options));
  TRY(in_force);
  in_force->listen.clear();
  in_force->timeout = std::min(in_force->timeout, longest_trial);
  auto trials = plan_trials(*in_force, addresses);
  TRY(trials);
  in_force->log = nullptr;  // Each trial would repeat what opening the methods has said.
  for (Trial& trial : *trials) {
    if (!trial.tried) continue;
    if (const auto outcome = run_trial(*in_force, trial, measure); !outcome) {
      trial.error = outcome.error();
      trial.round_trip = {};
    }
  }
  return trials;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

}  // namespace bmi
