#include "connect/peers.hpp"

#include <atomic>
#include <base/check.hpp>
#include <base/text.hpp>

#include "connect/waiting_messages.hpp"

namespace bmi::core {
namespace {

/// Of unreceived messages: what a peer's new channel takes over, and what all departed peers together keep.
constexpr std::size_t max_inherited_bytes = std::size_t{8} << 20U;
constexpr std::size_t max_lingering_bytes = std::size_t{32} << 20U;

/// One count for the process, so that an id which reaches the wrong context, as it may in a group, is stale there.
std::uint64_t next_generation() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

}  // namespace

// ---- Ids ----

Result<PeerEntry*> Peers::add(std::string name) {
  if (is_full()) return base::fail(Errc::limit, "a context has at most {} peers; release some", max_peers);
  if (free_slots_.empty()) {
    free_slots_.reserve(std::bit_ceil(slots_.size() + 1));  // So that freeing a slot cannot fail.
    routes_.resize(std::max(routes_.size(), std::bit_ceil(slots_.size() + 1)));
    route_mask_ = routes_.size() - 1;
    slots_.emplace_back();
    free_slots_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
  }
  auto& peer = slots_[free_slots_.back()];
  peer = std::make_unique<PeerEntry>();
  peer->id = PeerId{next_generation() * max_peers + free_slots_.back()};
  peer->name = std::move(name);
  free_slots_.pop_back();
  return peer.get();
}

Result<PeerId> Peers::lookup(std::string_view addresses) {
  if (const auto known = looked_up_.find(addresses); known != looked_up_.end()) return known->second;
  auto given = methods_.read_peer(addresses);
  TRY(given);
  const auto added = add(base::printable(base::trim(addresses)));
  TRY(added);
  PeerEntry& peer = **added;
  try {
    peer.lookup_text = addresses;
    peer.dialler = std::make_unique<Dialler>(runtime_, dialling_, peer, *std::move(given),
                                             [this, &peer] { attach_to_advertiser(peer); });
    looked_up_.emplace(addresses, peer.id);
  } catch (const std::bad_alloc&) {
    // The caller never learns the id, so nothing may come to be attached to it.
    free_slot(slot_of(peer.id));
    return out_of_memory();
  }
  return peer.id;
}

std::vector<std::string> Peers::unresolved_names(std::string_view addresses) {
  std::vector<std::string> names;
  if (looked_up_.contains(addresses)) return names;
  const auto given = methods_.read_peer(addresses);
  if (!given) return names;
  for (const auto& [address, is_name] : *given) {
    const bool is_wanted = is_name && !dialling_.resolver.has_hosts(address.host);
    if (is_wanted && std::ranges::count(names, address.host) == 0) names.push_back(address.host);
  }
  return names;
}

Result<PeerId> Peers::lookup_resolved(std::string_view addresses) {
  if (looked_up_.contains(addresses)) return lookup(addresses);
  auto given = methods_.read_peer(addresses);
  TRY(given);
  const NamedAddresses named(dialling_.resolver, *std::move(given));
  if (!named.resolved().empty()) return lookup(addresses);
  return base::fail(Errc::unreachable, "cannot reach {}: {}", base::printable(base::trim(addresses)), named.explain());
}

Result<PeerId> Peers::add_for_trial(OpenMethod& method, const method::Route& route) {
  const auto added = add(to_string(route.remote));
  TRY(added);
  PeerEntry& peer = **added;
  peer.dialler = std::make_unique<Dialler>(runtime_, dialling_, peer, method, route);
  return peer.id;
}

void Peers::add_caller(std::string name, Channel& channel) { attach(**add(std::move(name)), channel); }

void Peers::free_slot(std::size_t slot) {
  routes_[slot] = {};
  slots_[slot].reset();
  free_slots_.push_back(static_cast<std::uint32_t>(slot));
}

void Peers::release(PeerEntry& peer) {
  peer.released = true;
  drop_route(peer);
  looked_up_.erase(peer.lookup_text);
  const Error why = base::fail(Errc::cancelled, "the peer {} was released", peer.name);
  while (!peer.parked.empty()) runtime_.operations.fail(peer.parked.front(), why);
  if (peer.unreported_loss) runtime_.losses.add(*std::exchange(peer.unreported_loss, std::nullopt));
  if (Channel* const channel = peer.live_channel()) {
    channel->cancel_all(peer.id, why);
    // The last id stays with the channel while that closes, as its dialler may be needed.
    const auto is_in_use = [&](PeerId id) {
      const PeerEntry& other = at(id);
      return !other.released && (other.dialler || other.has_arrivals);
    };
    if (std::ranges::none_of(channel->peers, is_in_use)) return channel->close();
  }
  detach(peer);
  end_at(peer, {});
}

void Peers::fail_parked(const Error& why) {
  for (const auto& peer : slots_) {
    while (peer && !peer->parked.empty()) runtime_.operations.fail(peer->parked.front(), why);
    if (peer && peer->dialler) peer->dialler->schedule();
  }
}

void Peers::close() {
  fail_parked({Errc::cancelled, "the context was closed"});
  for (const auto& peer : slots_) {
    if (peer && peer->unreported_loss) runtime_.losses.add(*peer->unreported_loss);
  }
}

void Peers::clear() {
  std::ranges::fill(routes_, Route{});
  slots_.clear();
  free_slots_.clear();
  endings_.clear();
  advertisements_.clear();
}

void Peers::sweep() {
  while (!endings_.empty() && endings_.begin()->first <= runtime_.clock.attentive_now()) {
    const PeerId id = endings_.extract(endings_.begin()).mapped();
    const std::size_t slot = slot_of(id);
    if (slots_[slot] && slots_[slot]->id == id) free_slot(slot);
  }
}

// ---- Channels ----

void Peers::attach(Peer& peer, Channel& channel) {
  if (peer.channel.get() == &channel) return;
  if (peer.channel && peer.channel->has_failed() && peer.channel->ends.peer_identity == channel.ends.peer_identity) {
    Receiver& older = peer.channel->receiver();
    if (older.matcher().footprint_bytes() <= max_inherited_bytes) {
      channel.receiver().inherit(older);
    } else {
      runtime_.log(LogLevel::warning, "dropped {} that {} sent before it reconnected, and that was never received",
                   base::format_size(older.matcher().held_bytes()), peer.name);
    }
  }
  detach(peer);
  // All that can run out of memory comes first, so that a live channel is never left without a peer.
  std::string name = peer.name;
  channel.peers.reserve(channel.peers.size() + 1);
  // A looked-up id takes the place of one that the caller has never seen.
  PeerEntry* const first = channel.peers.empty() ? nullptr : &at(channel.peers.front());
  if (first != nullptr && !first->dialler && !first->has_arrivals) {
    end_at(*first, {});
    detach(*first);
  }
  if (channel.peers.empty()) channel.set_name(std::move(name));
  channel.peers.push_back(peer.id);
  peer.channel = channel.shared_from_this();
  hand_over_discards(peer);
  if (!peer.is_watched) return;
  channel.receiver().watch();
  if (channel.receiver().matcher().has_unmatched()) on_watched_message(channel);
}

void Peers::detach(Peer& peer) {
  drop_route(peer);
  const std::shared_ptr<Channel> channel = std::exchange(peer.channel, nullptr);
  if (!channel) return;
  std::erase(channel->peers, peer.id);
  if (!channel->peers.empty()) channel->set_name(at(channel->peers.front()).name);
}

void Peers::on_failed(Channel& channel) {
  advertisements_.erase(&channel);
  if (channel.ends.peer_epoch == 0) return;  // No handshake ended, so nothing was sent.
  const Error& cause = channel.life().cause();
  runtime_.log(cause.code == Errc::protocol ? LogLevel::warning : LogLevel::debug, "{}: {}", channel.name(),
               cause.message);
  std::optional<Error> loss;
  if (!channel.stream().are_messages_delivered()) {
    loss = base::fail(cause.code, "messages to {} were not acknowledged: {}", channel.name(), cause.message);
  }
  // An operation that fails with the channel tells the caller already.
  const bool tell_next_post = !channel.has_operations() && !runtime_.closing;
  const bool is_taken = tell_of_failure(channel, tell_next_post ? loss : std::nullopt);
  if (loss && !is_taken) runtime_.losses.add(*loss);
}

bool Peers::tell_of_failure(Channel& channel, const std::optional<Error>& loss) {
  bool is_taken = false;
  // Each id leaves the list only once it has been told, so that a repeat takes up where this stopped.
  for (; !channel.peers.empty(); channel.peers.erase(channel.peers.begin())) {
    PeerEntry& peer = at(channel.peers.front());
    drop_route(peer);
    if (peer.has_arrivals && !peer.released) {
      arrivals_.add_departure(peer.id, channel.life().cause());
    } else if (peer.released || !peer.dialler) {
      end_at(peer, {});
    }
    peer.has_arrivals = false;
    if (peer.released || !peer.dialler) continue;
    // A request that is still parked will leave on the next channel, and its reply will come on that.
    if (!peer.parked.empty()) peer.discards = channel.receiver().matcher().take_discards();
    peer.dialler->on_channel_failed();
    if (!loss || is_taken) continue;
    is_taken = true;
    peer.unreported_loss = loss;
  }
  return is_taken;
}

void Peers::attach_looked_up(Channel& channel, std::span<const Address> addresses) {
  for (const Address& address : addresses) {
    dialling_.by_address.for_each_at(address, [&](PeerId id) {
      PeerEntry* const peer = find(id);
      if (peer == nullptr || peer->live_channel() != nullptr) return;
      if (peer->dialler->accept_at(address, channel.ends.peer_identity)) attach(*peer, channel);
    });
  }
}

void Peers::attach_to_advertiser(PeerEntry& peer) {
  for (const Address& address : peer.dialler->given()) {
    advertisers_.for_each_at(address, [&](const std::weak_ptr<Channel>& advertiser) {
      const std::shared_ptr<Channel> channel = advertiser.lock();
      if (!channel || channel->has_failed() || channel->life().is_closing() || peer.live_channel() != nullptr) return;
      if (!peer.dialler->accept_at(address, channel->ends.peer_identity)) return;
      attach(peer, *channel);
      peer.dialler->learn(channel->ends.peer_identity, advertisements_.at(channel.get()).addresses);
    });
  }
}

void Peers::on_addresses(Channel& channel, std::string_view advertisement) {
  const std::vector<Address> addresses = methods_.read_advertisement(advertisement, channel.ends.same_host);
  // The inner address of a peer behind a forwarded port may be that of another peer, on our own network.
  const bool is_forwarded = std::ranges::any_of(channel.peers, [&](PeerId id) {
    const auto& dialler = at(id).dialler;
    return dialler && dialler->is_forwarded();
  });
  if (is_forwarded) {
    advertisements_.erase(&channel);
  } else {
    Advertisement& kept = advertisements_.try_emplace(&channel, advertisers_).first->second;
    kept.addresses = addresses;
    kept.listing.assign(channel.weak_from_this(), addresses);
    attach_looked_up(channel, addresses);
  }
  for (const PeerId id : channel.peers) {
    if (const auto& dialler = at(id).dialler) dialler->learn(channel.ends.peer_identity, addresses);
  }
}

void Peers::on_links_wanted(const Channel& channel) {
  for (const PeerId id : channel.peers) {
    if (const auto& dialler = at(id).dialler) dialler->schedule();
  }
}

void Peers::on_watched_message(const Channel& channel) {
  for (const PeerId id : channel.peers) at(id).is_watched = false;
  arrivals_.raise_news();
}

bool Peers::are_dials_refused(const Channel& channel) const {
  return std::ranges::all_of(channel.peers, [&](PeerId id) {
    const auto& dialler = at(id).dialler;
    return !dialler || dialler->paths().is_refused(channel.liveness().down_since());
  });
}

std::string Peers::explain_dials(const Channel& channel) const {
  for (const PeerId id : channel.peers) {
    if (const auto& dialler = at(id).dialler) return dialler->explain();
  }
  return {};
}

// ---- Arrivals ----

void Peers::on_unexpected(Channel& channel, Tag tag, ConstBytes data) {
  Peer& peer = at(channel.peers.front());
  arrivals_.add_message(channel, peer.id, tag, data);
  peer.has_arrivals = true;
}

std::optional<Arrival> Peers::take_arrival() {
  std::optional<Arrival> arrival = arrivals_.take();
  const PeerEntry* const departed = arrival && arrival->departure ? find(arrival->peer) : nullptr;
  if (departed == nullptr || departed->dialler) return arrival;
  try {
    runtime_.reserve.run_with_retry([&] { let_linger(*departed); });
    sweep();
  } catch (const std::bad_alloc&) {
    return arrival;  // The peer then stays until it is released. The caller must still hear that it has gone.
  }
  return arrival;
}

void Peers::let_linger(const Peer& peer) {
  const std::size_t bytes = peer.channel->receiver().matcher().footprint_bytes();
  end_at(peer, bytes > 0 ? runtime_.clock.attentive_now() + runtime_.options.timeout : Clock::time_point{});
  if (bytes == 0) return;
  lingering_.emplace_back(peer.id, bytes);
  for (lingering_bytes_ += bytes;; lingering_.pop_front()) {
    const Peer* const oldest = find(lingering_.front().first);
    if (oldest != nullptr && (lingering_bytes_ <= max_lingering_bytes || oldest == &peer)) return;
    if (oldest != nullptr) end_at(*oldest, {});
    lingering_bytes_ -= lingering_.front().second;
  }
}

std::size_t Peers::leftover_bytes() const {
  std::size_t bytes = 0;
  for (const auto& peer : slots_) {
    if (peer && peer->channel && peer->channel->has_failed()) bytes += peer->channel->receiver().matcher().held_bytes();
  }
  return bytes;
}

void Peers::check_invariants() const {
  for (const auto& peer : slots_) {
    if (!peer) continue;
    BMI_CHECK(peer->parked.empty() || (peer->dialler && peer->dialler->is_scheduled()));
    if (const Channel* const route = find_route(peer->id)) {
      BMI_CHECK(route == peer->channel.get() && !peer->released && peer->parked.empty() && !peer->unreported_loss);
    }
    const Channel* const channel = peer->live_channel();
    if (channel == nullptr) continue;
    BMI_CHECK(std::ranges::count(channel->peers, peer->id) == 1);
    for (const PeerId id : channel->peers) BMI_CHECK(at(id).id == id && at(id).channel.get() == channel);
  }
}

}  // namespace bmi::core
