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
  engine_ = test::must(bmi::core::Engine::open(std::move(options), host_));
  for (const auto& entry : settings_.lookups) look_up(entry.first);
}

void Program::look_up(std::size_t host) { peers_[host] = test::must(engine_->peers().lookup(settings_.lookups[host])); }

void Program::crash(bool loses_power) {
  world_.trace("host {} {}", host_.number, loses_power ? "loses power" : "crashes");
  host_.powered = !loses_power;
  knows_of_loss_ = has_dropped_ = true;
  stop();
}

void Program::begin_close() {
  world_.trace("host {} closes", host_.number);
  has_dropped_ = true;
  engine_->begin_close();
}

void Program::stop() {
  engine_.reset();
  peers_.clear();
  for (const auto& [id, operation] : std::exchange(operations_, {})) {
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

bool Program::can_act() const { return is_running() && world_.now() >= paused_until_ && !engine_->is_closing(); }

// ---- Posting ----

const Message* Program::send(std::size_t to, bmi::Tag tag, std::size_t size, std::optional<Clock::duration> limit) {
  if (!can_act() || !knows(to)) return nullptr;
  Memory& memory = ledger_.allocate(world_, size);
  Message& message = ledger_.compose({host_.number, to, tag}, memory);
  post(tag == unexpected_tag ? Kind::unexpected : Kind::send, to, {&memory, message.lane, &message}, limit);
  return &message;
}

void Program::receive(std::size_t from, bmi::Tag tag, std::size_t room, std::optional<Clock::duration> limit) {
  if (!can_act() || !knows(from)) return;
  post(Kind::receive, from, {&ledger_.allocate(world_, room), {from, host_.number, tag}, nullptr}, limit);
}

void Program::post(Kind kind, std::size_t host, Operation operation, std::optional<Clock::duration> limit) {
  operation.turn = {life_, peers_[host], ++turns_};
  operation.called_off_at = limit ? attentive_now() + *limit : never;
  const bmi::PostOptions how{turns_, limit ? world_.now() + *limit : never};
  const auto id = test::post(*engine_, kind, peers_[host], operation.lane.tag, operation.memory->pieces(), how);
  world_.trace("host {} posts {}: {} with host {}, tag {}, {} bytes", host_.number, turns_,
               operation.message != nullptr ? fmt::format("send of message {}", operation.message->id) : "receive",
               host, static_cast<std::uint64_t>(operation.lane.tag), operation.memory->whole().size());
  if (id) return require(operations_.emplace(*id, operation).second, "two operations share an id");
  on_error(id.error());
  operation.memory->retire();
  if (operation.message != nullptr) operation.message->failed = true;
}

void Program::cancel(bmi::OpId id) {
  Operation& operation = operations_.at(id);
  world_.trace("host {} cancels {}", host_.number, operation.turn.number);
  operation.called_off_at = std::min(operation.called_off_at, attentive_now());
  engine_->cancel(id);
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
  engine_->release(peers_.extract(host).mapped());
  if (dials(host)) look_up(host);
}

// ---- Collecting ----

void Program::poll() {
  if (!is_running() || world_.now() < paused_until_) return;
  collect();
  if (!engine_->is_closing() || !engine_->is_drained()) return;
  if (const auto closed = engine_->end_close(); !closed) on_error(closed.error());
  collect();
  require(operations_.empty() && engine_->runtime().operations.count() == 0, "host {} closed with operations left",
          host_.number);
  stop();
}

void Program::collect() {
  std::array<bmi::Completion, 8> batch;
  for (std::size_t count = engine_->test(batch); count > 0; count = engine_->runtime().operations.collect(batch)) {
    for (const bmi::Completion& completion : std::span(batch).first(count)) on_completion(completion);
  }
  if (world_.now() >= takes_arrivals_from_) {
    while (const auto arrival = engine_->peers().take_arrival()) on_arrival(*arrival);
  }
  engine_->loop().check_invariants();
  if (!world_.percent(2)) return;
  const bmi::Counters counters = engine_->counters();
  require(counters.buffered_bytes <= std::max<std::size_t>(counters.peers, 1) * bytes_per_peer,
          "host {} holds {} bytes", host_.number, counters.buffered_bytes);
}

void Program::on_completion(const bmi::Completion& completion) {
  const auto entry = operations_.extract(completion.op);
  require(entry && entry.mapped().turn.number == completion.user, "host {}: an operation ended twice", host_.number);
  const Operation& operation = entry.mapped();
  world_.trace("host {} ends {}: {}", host_.number, completion.user,
               completion.error ? completion.error->message : "done");
  require(!host_.network.has_pinned(operation.memory->whole()), "host {}: {} ended while pinned", host_.number,
          completion.user);
  require(attentive_now() - cancel_limit <= operation.called_off_at, "host {}: {} was slow to be cancelled",
          host_.number, completion.user);
  if (completion.error) on_error(*completion.error);
  if (operation.message != nullptr) {
    Ledger::on_send_ended(*operation.message, completion);
  } else if (!completion.error) {
    ledger_.on_received(operation.lane, operation.turn, *operation.memory, completion.size);
  } else if (completion.error->code == Errc::truncated) {
    ledger_.on_truncated(operation.lane, *completion.error);
  }
  operation.memory->retire();
}

void Program::on_arrival(const bmi::Arrival& arrival) {
  if (arrival.departure) {
    world_.trace("host {} hears of a departure: {}", host_.number, arrival.departure->message);
    require(arrival.departure->code != Errc::protocol, "host {}: {}", host_.number, arrival.departure->message);
    std::erase_if(peers_, [&](const auto& entry) { return entry.second == arrival.peer && !dials(entry.first); });
    return;
  }
  const Message& message =
      ledger_.on_received(host_.number, arrival.tag, {life_, arrival.peer, ++turns_}, arrival.data);
  world_.trace("host {} takes message {}", host_.number, message.id);
  if (!dials(message.lane.from)) peers_[message.lane.from] = arrival.peer;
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
  return static_cast<std::size_t>(std::ranges::count_if(
      operations_, [&](const auto& entry) { return entry.second.message == nullptr && entry.second.lane == lane; }));
}

std::string Program::describe_pending() const {
  std::string text;
  for (const auto& waiting : is_running() ? engine_->pending() : std::vector<bmi::PendingOperation>{}) {
    text += fmt::format("\n  host {}: {} waits for {}", host_.number, operations_.at(waiting.op).turn.number,
                        waiting.waiting_for);
  }
  return text;
}

}  // namespace sim
