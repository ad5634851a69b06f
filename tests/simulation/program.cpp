#include "simulation/program.hpp"

#include "support/engine_post.hpp"
#include "support/must.hpp"

namespace sim {
namespace {

using bmi::Errc;
using bmi::core::never;
using Kind = bmi::core::Op::Kind;

/// What Context::cancel() promises.
constexpr auto cancel_limit = 1s;
/// What docs/limits.md states: both budgets, and the replay buffer.
constexpr std::size_t bytes_per_peer = 7 * mib;

std::vector<ConstBytes> read_only(const Memory& memory) { return {memory.pieces().begin(), memory.pieces().end()}; }

}  // namespace

Program::Program(Network& network, Ledger& ledger, std::size_t host, Settings settings)
    : world_(network.world), ledger_(ledger), host_(network, host), settings_(std::move(settings)) {}

// ---- Its life ----

void Program::start() {
  bmi::Options options{.methods = {"fast", "slow"}, .timeout = settings_.timeout, .auth = bmi::Auth::none};
  if (settings_.listens) options.listen = host_.network.addresses(host_.number);
  if (world_.verbose()) options.log = [this](auto, auto line) { world_.trace("host {}: {}", host_.number, line); };
  world_.trace("host {} starts", host_.number);
  host_.powered = true;
  ++life_;
  engines_ = test::must(Engine::open_group(std::move(options), settings_.contexts, host_));
  for (const auto& entry : settings_.lookups) look_up(entry.first);
}

void Program::look_up(std::size_t host) {
  Engine& engine = *engines_.front();
  peers_[host] = {&engine, test::must(engine.peers().lookup(settings_.lookups[host]))};
}

void Program::crash(bool loses_power) {
  world_.trace("host {} {}", host_.number, loses_power ? "loses power" : "crashes");
  host_.powered = !loses_power;
  knows_of_loss_ = has_dropped_ = true;
  stop();
}

void Program::begin_close() {
  world_.trace("host {} closes", host_.number);
  has_dropped_ = true;
  for (const auto& engine : engines_) engine->begin_close();
}

void Program::stop() {
  engines_.clear();
  peers_.clear();
  for (const auto& [id, operation] : std::exchange(operations_, {})) {
    if (operation.on_end) operation.on_end(nullptr);
    operation.memory->retire();
    if (operation.message != nullptr) operation.message->failed = operation.message->may_arrive_even_so = true;
  }
}

void Program::pause_for(Clock::duration time) {
  if (!can_act()) return;
  world_.trace("host {} pauses for {} ms", host_.number, time / 1ms);
  paused_until_ = world_.now() + time;
  paused_for_ += time;
}

bool Program::can_act() const {
  return is_running() && world_.now() >= paused_until_ && !engines_.front()->is_closing();
}

// ---- Posting ----

const Message* Program::send(std::size_t to, bmi::Tag tag, std::size_t size, std::optional<Clock::duration> limit) {
  if (!can_act() || !knows(to)) return nullptr;
  Memory& memory = ledger_.allocate(world_, size);
  Message& message = ledger_.compose({host_.number, to, tag}, memory);
  post_message(tag == unexpected_tag ? Kind::unexpected : Kind::send, to, {&memory, message.lane, &message}, limit);
  return &message;
}

void Program::receive(std::size_t from, bmi::Tag tag, std::size_t room, std::optional<Clock::duration> limit) {
  if (!can_act() || !knows(from)) return;
  post_message(Kind::receive, from, {&ledger_.allocate(world_, room), {from, host_.number, tag}, nullptr}, limit);
}

void Program::post_message(Kind kind, std::size_t host, Operation operation, std::optional<Clock::duration> limit) {
  const std::string what =
      operation.message != nullptr ? fmt::format("send of message {}", operation.message->id) : "receive";
  const auto call = [kind, tag = operation.lane.tag, memory = operation.memory](Engine& engine, bmi::PeerId peer,
                                                                                const bmi::PostOptions& how) {
    return test::post(engine, kind, peer, tag, memory->pieces(), how);
  };
  post(what, host, std::move(operation), limit, call);
}

std::optional<Program::Number> Program::post(std::string_view what, std::size_t host, Operation operation,
                                             std::optional<Clock::duration> limit, const Post& call) {
  const Peer peer = peers_[host];
  const Number number = ++turns_;
  operation.engine = peer.engine;
  operation.turn = {life_of(*peer.engine), peer.id, number};
  operation.called_off_at = limit ? attentive_now() + *limit : never;
  const auto id = call(*peer.engine, peer.id, {number, limit ? world_.now() + *limit : never});
  world_.trace("host {} posts {}: {} with host {}, tag {}, {} bytes", host_.number, number, what, host,
               static_cast<std::uint64_t>(operation.lane.tag), operation.memory->whole().size());
  if (id) {
    operation.id = *id;
    operations_.emplace(number, std::move(operation));
    return number;
  }
  on_error(id.error());
  operation.memory->retire();
  if (operation.message != nullptr) operation.message->failed = true;
  return std::nullopt;
}

void Program::discard_waiting(std::size_t from, bmi::Tag tag) {
  if (!can_act() || !knows(from)) return;
  const auto [engine, peer] = peers_[from];
  const std::optional<std::size_t> size = engine->probe(peer, tag);
  if (!size) return;
  world_.trace("host {} discards {} bytes from host {}", host_.number, *size, from);
  test::must(engine->discard(peer, tag));
  ledger_.on_dropped({from, host_.number, tag}, *size);
}

std::optional<std::pair<Program::Number, bmi::Token>> Program::expose(std::size_t to, Memory& memory,
                                                                      bmi::Access access,
                                                                      std::optional<Clock::duration> limit,
                                                                      OnEnd on_end) {
  bmi::Token token;
  const auto call = [&](Engine& engine, bmi::PeerId peer, const bmi::PostOptions& how) -> bmi::Result<bmi::OpId> {
    const auto exposure = engine.expose(peer, read_only(memory), access, how);
    TRY(exposure);
    token = exposure->token;
    return exposure->op;
  };
  const auto number = post("exposure", to, {.memory = &memory, .on_end = std::move(on_end)}, limit, call);
  return number ? std::optional(std::pair(*number, token)) : std::nullopt;
}

std::optional<Program::Number> Program::access(Kind kind, std::size_t owner, const bmi::Token& token,
                                               std::uint64_t offset, Memory& memory,
                                               std::optional<Clock::duration> limit, OnEnd on_end) {
  const auto call = [&](Engine& engine, bmi::PeerId peer, const bmi::PostOptions& how) {
    return engine.post_one_sided(kind, peer, token, offset, read_only(memory), how);
  };
  const std::string what = fmt::format("{} at {}", kind == Kind::get ? "get" : "put", offset);
  return post(what, owner, {.memory = &memory, .on_end = std::move(on_end)}, limit, call);
}

void Program::call_off(Operation& operation) {
  world_.trace("host {} calls off {}", host_.number, operation.turn.number);
  operation.called_off_at = std::min(operation.called_off_at, attentive_now());
}

void Program::end_exposure(Number exposure) {
  const auto found = operations_.find(exposure);
  if (!can_act() || found == operations_.end()) return;
  call_off(found->second);
  found->second.engine->end_exposure(found->second.id);
}

void Program::cancel(Number operation) {
  const auto found = operations_.find(operation);
  if (!can_act() || found == operations_.end()) return;
  call_off(found->second);
  found->second.engine->cancel(found->second.id);
}

void Program::cancel_one() {
  if (!can_act() || operations_.empty()) return;
  cancel(std::next(operations_.begin(), static_cast<std::ptrdiff_t>(world_.below(operations_.size())))->first);
}

void Program::cancel_all() {
  for (const auto& entry : operations_) cancel(entry.first);
}

void Program::release(std::size_t host) {
  if (!can_act() || !knows(host)) return;
  world_.trace("host {} releases host {}", host_.number, host);
  has_dropped_ = true;
  const Peer peer = peers_.extract(host).mapped();
  peer.engine->release(peer.id);
  if (dials(host)) look_up(host);
}

// ---- Collecting ----

void Program::poll() {
  if (!is_running()) return;
  // A group's listener has a thread of its own, which the program's pauses do not stop.
  if (bmi::core::Group* const group = engines_.front()->group()) group->listener().poll({});
  if (world_.now() < paused_until_) return;
  for (const auto& engine : engines_) collect(*engine);
  if (!engines_.front()->is_closing() || !std::ranges::all_of(engines_, &Engine::is_drained)) return;
  for (const auto& engine : engines_) {
    if (const auto closed = engine->end_close(); !closed) on_error(closed.error());
    collect(*engine);
    require(engine->runtime().operations.count() == 0, "host {} closed with operations left", host_.number);
  }
  require(operations_.empty(), "host {} closed, and some operations never ended", host_.number);
  stop();
}

void Program::collect(Engine& engine) {
  std::array<bmi::Completion, 8> batch;
  for (std::size_t count = engine.test(batch); count > 0; count = engine.runtime().operations.collect(batch)) {
    for (const bmi::Completion& completion : std::span(batch).first(count)) on_completion(completion);
  }
  if (world_.now() >= takes_arrivals_from_) {
    while (const auto arrival = engine.peers().take_arrival()) on_arrival(engine, *arrival);
  }
  engine.loop().check_invariants();
  if (!world_.percent(2)) return;
  const bmi::Counters counters = engine.counters();
  require(counters.buffered_bytes <= std::max<std::size_t>(counters.peers, 1) * bytes_per_peer,
          "host {} holds {} bytes", host_.number, counters.buffered_bytes);
}

void Program::on_completion(const bmi::Completion& completion) {
  const auto entry = operations_.extract(completion.user);
  require(entry && entry.mapped().id == completion.op, "host {}: an operation ended twice", host_.number);
  const Operation& operation = entry.mapped();
  world_.trace("host {} ends {}: {}", host_.number, completion.user,
               completion.error ? completion.error->message : "done");
  require(completion.peer == operation.turn.peer && completion.tag == operation.lane.tag,
          "host {}: {} names the wrong peer or tag", host_.number, completion.user);
  require(!host_.network.has_pinned(operation.memory->whole()), "host {}: {} ended while pinned", host_.number,
          completion.user);
  require(attentive_now() - cancel_limit <= operation.called_off_at, "host {}: {} was slow to be cancelled",
          host_.number, completion.user);
  const bool is_denied = operation.on_end && completion.error && completion.error->code == Errc::denied;
  if (completion.error && !is_denied) on_error(*completion.error);
  if (operation.on_end) {
    operation.on_end(&completion);
  } else if (operation.message != nullptr) {
    Ledger::on_send_ended(*operation.message, completion);
  } else if (!completion.error) {
    ledger_.on_received(operation.lane, operation.turn, *operation.memory, completion.size);
  } else if (completion.error->code == Errc::truncated) {
    ledger_.on_dropped(operation.lane, completion.needed);
  }
  operation.memory->retire();
}

void Program::on_arrival(Engine& engine, const bmi::Arrival& arrival) {
  const auto is_sender = [&](const Peer& peer) { return peer.engine == &engine && peer.id == arrival.peer; };
  if (arrival.departure) {
    world_.trace("host {} hears of a departure: {}", host_.number, arrival.departure->message);
    require(arrival.departure->code != Errc::protocol, "host {}: {}", host_.number, arrival.departure->message);
    std::erase_if(peers_, [&](const auto& entry) { return is_sender(entry.second) && !dials(entry.first); });
    return;
  }
  const Message& message =
      ledger_.on_received(host_.number, arrival.tag, {life_of(engine), arrival.peer, ++turns_}, arrival.data);
  world_.trace("host {} takes message {}", host_.number, message.id);
  const std::size_t from = message.lane.from;
  if (dials(from)) return;
  require(settings_.may_lose_peers || !knows(from) || is_sender(peers_[from]), "host {} reached a second context",
          from);
  peers_[from] = {&engine, arrival.peer};
}

void Program::on_error(const bmi::Error& error) {
  const bool lost = error.code == Errc::peer_lost || error.code == Errc::unreachable ||
                    error.message.find("not acknowledged") != std::string::npos;
  const bool asked_for =
      error.code == Errc::cancelled || error.code == Errc::timed_out || error.code == Errc::truncated;
  require(lost ? settings_.may_lose_peers : asked_for, "host {}: {}", host_.number, error.message);
  knows_of_loss_ = knows_of_loss_ || lost;
}

std::size_t Program::pending_receives(const Lane& lane) const {
  return static_cast<std::size_t>(std::ranges::count_if(operations_, [&](const auto& entry) {
    return entry.second.message == nullptr && !entry.second.on_end && entry.second.lane == lane;
  }));
}

std::size_t Program::buffered_bytes() const {
  std::size_t bytes = 0;
  for (const auto& engine : engines_) bytes += engine->counters().buffered_bytes;
  return bytes;
}

bool Program::is_in_force(Number operation) const {
  const auto found = operations_.find(operation);
  if (found == operations_.end()) return false;
  const bmi::core::Op& op = *found->second.engine->runtime().operations.find(found->second.id);
  return op.holder != nullptr && !op.transfer.finished;
}

std::size_t Program::imbalance() const {
  const auto count = [](const auto& engine) { return engine->peers().count(); };
  const auto [emptiest, fullest] = std::ranges::minmax_element(engines_, {}, count);
  return count(*fullest) - count(*emptiest);
}

std::uint64_t Program::life_of(const Engine& engine) const {
  const auto place = std::ranges::find(engines_, &engine, [](const auto& one) { return one.get(); }) - engines_.begin();
  return life_ * engines_.size() + static_cast<std::uint64_t>(place);
}

std::string Program::describe_pending() const {
  std::string text;
  for (const auto& engine : engines_) {
    for (const auto& waiting : engine->pending()) {
      text += fmt::format("\n  host {}: {} waits for {}", host_.number,
                          engine->runtime().operations.find(waiting.op)->user, waiting.waiting_for);
    }
  }
  return text;
}

}  // namespace sim
