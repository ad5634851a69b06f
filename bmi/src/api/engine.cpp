#include "api/engine.hpp"

#include <base/text.hpp>

#include "connect/waiting_messages.hpp"
#include "wire/secret.hpp"

namespace bmi::core {
namespace {

/// Also notes in `options` which file that was.
Result<Credentials> read_credentials(Options& options) {
  auto secret_file = choose_secret_file(options);
  TRY(secret_file);
  options.secret_file = *std::move(secret_file);
  return Credentials::create(options.secret_file);
}

/// Makes one call at a time to a group's log.
struct SharedLog {
  explicit SharedLog(LogSink callers) : sink(std::move(callers)) {}
  void write(LogLevel level, std::string_view line) {
    const std::scoped_lock lock(mutex);
    if (!is_muted) sink(level, line);
  }

  std::mutex mutex;
  LogSink sink;
  bool is_muted = false;  ///< Changes only before any thread shares it.
};

}  // namespace

Result<std::unique_ptr<Engine>> Engine::open(Options options, Platform& platform) {
  const auto credentials = read_credentials(options);
  TRY(credentials);
  auto engine = std::make_unique<Engine>(std::move(options), *credentials, platform, Membership{});
  TRY(engine->start(platform));
  return engine;
}

Result<std::vector<std::unique_ptr<Engine>>> Engine::open_group(Options options, std::size_t count,
                                                                Platform& platform) {
  const auto credentials = read_credentials(options);
  TRY(credentials);
  const auto log = std::make_shared<SharedLog>(options.log);
  if (options.log) options.log = [log](LogLevel level, std::string_view line) { log->write(level, line); };
  std::shared_ptr<Group> group;
  if (count > 1 && !base::trim(options.listen).empty()) {
    auto opened = Group::open(options, *credentials, platform, count);
    TRY(opened);
    group = *std::move(opened);
    options.listen.clear();
  }
  std::vector<std::unique_ptr<Engine>> engines;
  for (std::size_t index = 0; index < count; ++index) {
    log->is_muted = group != nullptr || index > 0;  // Each would say what the first to open its methods has.
    engines.push_back(std::make_unique<Engine>(options, credentials->with_new_identity(), platform,
                                               Membership(group, MemberId{index})));
    TRY(engines.back()->start(platform));
  }
  log->is_muted = false;
  return engines;
}

Result<std::unique_ptr<Engine>> Engine::open_sibling(LogSink log, Platform& platform) const {
  Options options = runtime_.options;
  options.listen.clear();
  options.reachable_at.clear();
  options.log = std::move(log);
  auto engine = std::make_unique<Engine>(std::move(options), credentials_.with_new_identity(), platform, Membership{});
  TRY(engine->start(platform));
  return engine;
}

Engine::Engine(Options options, Credentials credentials, Platform& platform, Membership membership)
    : runtime_(std::move(options), platform),
      credentials_(std::move(credentials)),
      membership_(std::move(membership)),
      resolver_(platform, runtime_.options.timeout) {
  runtime_.token_salt = boost::endian::load_little_u64(credentials_.identity.data());
}

Result<void> Engine::start(Platform& platform) {
  TRY(methods_.open(runtime_.options, platform));
  TRY(resolver_.open());
  const bool listens = group() != nullptr || !base::trim(runtime_.options.listen).empty();
  if (listens) TRY(outer_addresses_.open(methods_, runtime_.options.reachable_at));
  TRY(listeners_.open());
  TRY(loop_.wait_set().open());
  TRY(loop_.wait_set().watch(resolver_.descriptor(), [this] { resolver_.collect(); }));
  runtime_.reserve.refill();
  if (group() == nullptr) {
    methods_.refresh_advertisement();
    return {};
  }
  methods_.set_advertisement(group()->listener().advertisement());
  return loop_.wait_set().watch(membership_.descriptor(), [this] {
    if (group() != nullptr) admission_.adopt_from(membership_);
  });
}

Engine::~Engine() { destroy_all(); }

// Diallers point to links, links to channels, and both of those to methods.
void Engine::destroy_all() {
  peers_.clear();
  links_.clear();
  channels_.clear();
  listeners_.close();
  methods_.close();
  membership_.leave();
}

// ---- Operations ----

Error Engine::refuse_post(Peer* peer) const {
  if (runtime_.closing) return {Errc::invalid_argument, "the context is closed"};
  if (peer == nullptr) return {Errc::peer_lost, "the peer has gone or was released, or the id is not of this context"};
  if (peer->unreported_loss) return *std::exchange(peer->unreported_loss, std::nullopt);
  return base::fail(Errc::limit, "a context holds at most {} operations; collect some", max_pending_operations);
}

void Engine::place(Op& op, PeerEntry& peer) {
  Channel* const channel = peer.live_channel();
  // While a quiet channel is down its peer may have restarted, so new work waits to see who answers.
  const bool is_ready = channel != nullptr && (channel->is_up() || !peer.dialler || !channel->is_quiet());
  if (!is_ready || !peer.parked.empty()) return park(op, peer);
  peers_.set_route(peer);
  channel->post(op);
}

void Engine::park(Op& op, PeerEntry& peer) {
  if (peer.channel && peer.channel->has_failed() && peer.channel->receiver().try_leftover(op)) return;
  if (!peer.dialler) return runtime_.operations.fail(op, peer.channel->life().cause());
  peers_.drop_route(peer);
  op.state = Op::State::parked;
  const bool is_first = peer.parked.empty();
  peer.parked.push_back(op);
  if (!is_first) return;
  loop_.read_clock();
  peer.dialler->on_first_parked();
  loop_.pump();
}

void Engine::abort_post(Op& op) noexcept {
  if (op.holder != nullptr) return op.holder->abort_post(op);
  if (op.state != Op::State::done) runtime_.operations.fail(op, out_of_memory());
  loop_.on_out_of_memory();
}

void Engine::cancel(OpId id) {
  Op* const op = runtime_.operations.find(id);
  if (op == nullptr || op->internal) return;
  loop_.read_clock();
  loop_.cancel(*op, {Errc::cancelled, "cancelled"});
  loop_.pump();
}

// ---- One-sided access ----

Result<Exposure> Engine::expose(PeerId id, std::span<const ConstBytes> list, Access access, const PostOptions& how) {
  const Op::OneSided rights{.access = access};
  const Result<OpId> op = post(Op::Kind::exposure, id, Tag{}, list, how, &rights);
  TRY(op);
  return Exposure{*op, Exposures::token_for(runtime_, *op, total_size(list))};
}

Result<OpId> Engine::post_one_sided(Op::Kind kind, PeerId id, const Token& token, std::uint64_t offset,
                                    std::span<const ConstBytes> list, const PostOptions& how) {
  const auto named = std::bit_cast<wire::ExposureToken>(token);
  // The owner checks again. But it sees a get piece by piece, so the first would have landed by then.
  if (!Range{offset, total_size(list)}.lies_within(named.size)) {
    return base::fail(Errc::denied, "{} bytes at offset {} do not lie in the {} that the token is for",
                      total_size(list), offset, named.size.value());
  }
  const Op::OneSided remote{named.exposure, named.key, offset};
  return post(kind, id, Tag{}, list, how, &remote);
}

void Engine::end_exposure(OpId id) {
  Op* const op = runtime_.operations.find(id);
  if (op == nullptr || op->kind != Op::Kind::exposure || op->state == Op::State::done) return;
  loop_.read_clock();
  if (op->state == Op::State::parked) {
    op->size = op->memory.size();
    runtime_.operations.complete(*op);
    peers_.find(op->peer)->dialler->schedule();
  } else {
    op->holder->end_exposure(*op);
  }
  loop_.pump();
}

// ---- Peers ----

Result<void> Engine::discard(PeerId id, Tag tag) {
  PeerEntry* const peer = peers_.find(id);
  if (peer == nullptr || runtime_.closing) return refuse_post(peer);
  return core::discard(*peer, tag);
}

std::optional<std::size_t> Engine::probe(PeerId id, Tag tag) {
  PeerEntry* const peer = peers_.find(id);
  return peer != nullptr ? core::probe(*peer, tag) : std::nullopt;
}

void Engine::release(PeerId id) {
  PeerEntry* const peer = peers_.find(id);
  if (peer == nullptr) return;
  loop_.read_clock();
  peers_.release(*peer);
  loop_.pump();
  peers_.sweep();
}

// ---- Progress ----

std::size_t Engine::collect(std::span<Completion> completions) {
  arrivals_.clear_news();
  return runtime_.operations.collect(completions);
}

[[gnu::flatten]] std::size_t Engine::poll_and_collect(std::span<Completion> completions) {
  loop_.guard([&] { loop_.poll(); });
  return collect(completions);
}

std::size_t Engine::test(std::span<Completion> completions) {
  if (!loop_.try_skip_round()) return poll_and_collect(completions);
  return collect(completions);
}

std::size_t Engine::wait(std::span<Completion> completions, Clock::duration limit) {
  if (!loop_.try_skip_round()) loop_.guard([&] { loop_.wait(limit); });
  return collect(completions);
}

std::vector<PendingOperation> Engine::pending() const {
  std::vector<PendingOperation> all;
  runtime_.operations.for_each_pending(
      [&](const Op& op) { all.push_back({op.id, op.peer, op.tag, loop_.describe_wait(op)}); });
  return all;
}

std::vector<Address> Engine::addresses() {
  return group() != nullptr ? group()->listener().listening() : methods_.listening();
}

Counters Engine::counters() {
  Counters all = methods_.counters();
  all.peers = peers_.count();
  all.operations = runtime_.operations.count();
  all.buffered_bytes = arrivals_.held_bytes() + peers_.leftover_bytes();
  channels_.for_each([&](Channel& channel) {
    all.buffered_bytes += channel.stream().unacknowledged() + channel.receiver().matcher().held_bytes();
  });
  return all;
}

// ---- Closing ----

void Engine::begin_close() {
  loop_.read_clock();
  runtime_.closing = true;
  membership_.begin_leaving();
  runtime_.operations.for_each_pending([&](const Op& op) {
    const bool is_outbound = !op.is_inbound() && op.kind != Op::Kind::exposure;
    if (is_outbound && op.state != Op::State::leaving && !op.error) ++unsent_at_close_;
  });
  runtime_.reserve.run_with_retry([&] { peers_.close(); });
  channels_.for_each([](Channel& channel) { channel.close(); });
  loop_.pump();
}

Result<void> Engine::end_close() {
  destroy_all();
  // Noted last, as the caller can also learn of these from their completions.
  if (const std::size_t unsent = std::exchange(unsent_at_close_, 0); unsent > 0) {
    runtime_.losses.add(base::fail(Errc::cancelled, "the context closed with {} of its sends still pending", unsent));
  }
  return runtime_.losses.take_report();
}

Result<void> Engine::close(Clock::duration limit) {
  if (runtime_.closing) return {};
  loop_.guard([&] { begin_close(); });
  const auto began = runtime_.clock.now();
  const auto hurry = [&](Channel& channel) {
    if (runtime_.clock.now() - began >= limit) {
      channel.fail(base::fail(Errc::timed_out, "{} did not answer in time", channel.name()));
    }
    // A transport does not announce that a goodbye has left, so each channel is asked again and again.
    channel.mark_dirty();
  };
  while (!is_drained()) {
    loop_.guard([&] {
      loop_.step_towards_close();
      channels_.for_each(hurry);
    });
  }
  return end_close();
}

}  // namespace bmi::core
