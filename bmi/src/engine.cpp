// Ownership: opening and closing, and the links, channels and operations in between.
#include "engine.hpp"

#include "secret.hpp"

namespace bmi::core {
namespace {

// Above any burst of honest clients. Past it the oldest is dropped, and an honest one dials again.
constexpr std::size_t max_strangers = 1024;

}  // namespace

Result<std::unique_ptr<Engine>> Engine::open(Options settings, Platform& platform) {
  auto secret_file = choose_secret_file(settings);
  TRY(secret_file);
  settings.secret_file = *std::move(secret_file);
  const auto own = Credentials::create(settings.secret_file);
  TRY(own);
  auto engine = std::make_unique<Engine>(std::move(settings), *own, platform);
  TRY(engine->methods.open(engine->options, platform));
  TRY(engine->wait_set.open());
  engine->refill_reserve();
  engine->advertisement_ = engine->methods.advertisement();
  return engine;
}

Engine::Engine(Options settings, Credentials own, Platform& platform)
    : options(std::move(settings)),
      credentials(std::move(own)),
      platform_(platform),
      now_(platform.now()),
      tick_interval_(std::clamp<Clock::duration>(options.timeout / 8, std::chrono::milliseconds(10),
                                                 std::chrono::milliseconds(250))),
      next_tick_(now_ + tick_interval_) {}

Engine::~Engine() { destroy_all(); }

void Engine::destroy_all() {
  peers.clear();
  links_.clear_and_dispose(std::default_delete<Link>());
  strangers_.clear_and_dispose(std::default_delete<Link>());
  channel_owners_.clear();
  methods.close();
}

// ---- Operations ----

Error Engine::refuse_post(Peer* peer) const {
  if (closing_) return {Errc::invalid_argument, "the context is closed"};
  if (peer == nullptr) return {Errc::peer_lost, "the peer has gone or was released, or the id is not of this context"};
  if (peer->unreported_loss) return *std::exchange(peer->unreported_loss, std::nullopt);
  return base::fail(Errc::limit, "a context holds at most {} operations; collect some", max_pending_operations);
}

void Engine::place(Op& op, Peer& peer) {
  Channel* const channel = peer.live_channel();
  // While a quiet channel is down its peer may have restarted, so new work waits to see who answers.
  if (channel != nullptr && peer.parked.empty() && (channel->is_up() || !peer.dialler || !channel->is_quiet()))
      [[likely]] {
    return channel->post(op);
  }
  park(op, peer);
}

void Engine::park(Op& op, Peer& peer) {
  if (peer.live_channel() == nullptr && peer.channel && peer.channel->inbound.try_leftover(op)) return;
  if (!peer.dialler) return operations.fail(op, *peer.channel->cause());
  op.state = Op::State::parked;
  const bool first = peer.parked.empty();
  peer.parked.push_back(op);
  if (!first) return;
  read_clock();
  peer.dialler->on_first_parked();
  pump();
}

void Engine::cancel(Op& op, Error why) {
  if (op.state == Op::State::parked) {
    peers.find(op.peer)->dialler->rouse();
    operations.fail(op, std::move(why));
  } else if (op.state != Op::State::done) {
    op.channel->cancel(op, std::move(why));
  }
}

void Engine::cancel(OpId id) {
  Op* const op = operations.find(id);
  if (op == nullptr || op->internal) return;
  read_clock();
  cancel(*op, {Errc::cancelled, "cancelled"});
  pump();
}

void Engine::release(PeerId id) {
  Peer* const peer = peers.find(id);
  if (peer == nullptr) return;
  read_clock();
  peers.release(*peer);
  pump();
  peers.sweep();
}

std::string Engine::describe_wait(const Op& op) const {
  if (op.channel != nullptr) return op.channel->describe_wait(op);
  const Peer& peer = *peers.find(op.peer);
  const std::string attempts = peer.dialler->explain();
  return fmt::format("a connection to {}{}", peer.name, attempts.empty() ? "" : " (" + attempts + ")");
}

std::vector<PendingOperation> Engine::pending() const {
  std::vector<PendingOperation> all;
  operations.for_each_pending([&](const Op& op) { all.push_back({op.id, op.peer, op.tag, describe_wait(op)}); });
  return all;
}

Counters Engine::counters() {
  Counters all = methods.counters();
  all.peers = peers.count();
  all.operations = operations.count();
  all.buffered_bytes = peers.held_bytes();
  for (const Channel& channel : channels_) {
    all.buffered_bytes += channel.stream.unacknowledged() + channel.inbound.matcher.held_bytes();
  }
  return all;
}

// ---- Links ----

method::LinkEvents& Engine::accept(std::unique_ptr<method::Link> transport) {
  auto link = std::make_unique<Link>(*this, *methods.find(transport->info().local.method), Role::listener);
  link->adopt(std::move(transport));
  if (stranger_count_ == max_strangers) drop_oldest_stranger();
  ++stranger_count_;
  strangers_.push_back(*link);
  return *link.release();
}

void Engine::drop_oldest_stranger() {
  Link& oldest = strangers_.front();
  on_handshake_done(oldest);
  oldest.fail({Errc::timed_out, "its handshake took too long"});
}

Result<Link*> Engine::dial(OpenMethod& method, method::Route route) {
  auto link = std::make_unique<Link>(*this, method, Role::dialler);
  route.passwords = passwords(route.remote);
  auto transport = method.method->connect(route, *link);
  TRY(transport);
  link->adopt(std::move(*transport));
  link->introduction = route.introduction_only;
  link->known = true;
  links_.push_back(*link);
  return link.release();
}

void Engine::on_handshake_done(Link& link) {
  if (std::exchange(link.known, true)) return;
  --stranger_count_;
  link.all.unlink();
  links_.push_back(link);
}

void Engine::destroy(Link& link) {
  const std::unique_ptr<Link> owner(&link);
  on_handshake_done(link);
  link.close_transport();
  if (Channel* const channel = link.channel()) guard(channel, [&] { channel->remove_link(link); });
  if (link.dialler != nullptr) link.dialler->on_link_down(link);
}

// ---- Channels ----

Channel& Engine::add_channel(std::shared_ptr<Channel> channel) {
  Channel& added = *channel;
  channel_owners_.emplace(&added, std::move(channel));
  channels_.push_back(added);
  if (closing_) added.close();  // A dial that was meant for an older peer has met a new one.
  return added;
}

void Engine::on_channel_failed(Channel& channel, bool undelivered, bool had_operations) {
  if (channel.peer_epoch == 0) return;
  const Error& cause = *channel.cause();
  log(cause.code == Errc::protocol ? LogLevel::warning : LogLevel::debug, "{}: {}", channel.name(), cause.message);
  std::optional<Error> loss;
  if (undelivered)
    loss = base::fail(cause.code, "messages to {} were not acknowledged: {}", channel.name(), cause.message);
  // An operation that fails with the channel tells the caller already.
  const bool tell_next_post = !had_operations && !closing_;
  if (!peers.on_channel_failed(channel, tell_next_post ? loss : std::nullopt) && loss) note_loss(*loss);
}

void Engine::retire(Channel& channel) {
  channel.all.unlink();
  channel.dirty.unlink();
  channel.owing.unlink();
  channel_owners_.erase(&channel);
}

void Engine::note_loss(const Error& loss) {
  if (losses_ == 0) first_loss_ = loss;
  ++losses_;
}

// ---- Closing ----

void Engine::begin_close() {
  read_clock();
  closing_ = true;
  operations.for_each_pending([&](const Op& op) {
    if (op.kind != Op::Kind::receive && op.state != Op::State::leaving && !op.error) ++unsent_at_close_;
  });
  insist([&] { peers.close(); });
  for (Channel& channel : channels_) channel.close();
  pump();
}

Result<void> Engine::end_close() {
  destroy_all();
  // Noted last, as the caller can also learn of these from their completions.
  if (const std::size_t unsent = std::exchange(unsent_at_close_, 0); unsent > 0) {
    note_loss(base::fail(Errc::cancelled, "the context closed with {} of its sends still pending", unsent));
  }
  const std::size_t losses = std::exchange(losses_, 0);
  if (losses == 0) return {};
  if (losses > 1) first_loss_->message += fmt::format(" (and {} more such losses)", losses - 1);
  return *std::move(first_loss_);
}

Result<void> Engine::close(Clock::duration limit) {
  if (closing_) return {};
  guard(nullptr, [&] { begin_close(); });
  const auto began = now_;
  // A transport does not announce that a goodbye has left, so each channel is asked again and again.
  while (!is_drained()) {
    guard(nullptr, [&] {
      run_round();
      if (!is_drained()) sleep(now_ + std::chrono::milliseconds(1));
      for (Channel& channel : channels_) {
        if (now_ - began >= limit)
          channel.fail(base::fail(Errc::timed_out, "{} did not answer in time", channel.name()));
        channel.mark_dirty();
      }
    });
  }
  return end_close();
}

}  // namespace bmi::core
