#include "peers.hpp"

#include <base/text.hpp>

#include "engine.hpp"

namespace bmi::core {
namespace {

/// Of unreceived messages: what a peer's new channel takes over, and what all departed peers together keep.
constexpr std::size_t max_inherited_bytes = std::size_t{8} << 20U;
constexpr std::size_t max_lingering_bytes = std::size_t{32} << 20U;

}  // namespace

Result<Peer*> Peers::add(std::string name) {
  if (full()) return base::fail(Errc::limit, "a context has at most {} peers; release some", max_peers);
  if (free_slots_.empty()) {
    free_slots_.reserve(std::bit_ceil(slots_.size() + 1));  // So that freeing a slot cannot fail.
    slots_.emplace_back();
    free_slots_.push_back(slots_.size() - 1);
  }
  auto& peer = slots_[free_slots_.back()] = std::make_unique<Peer>();
  peer->id = PeerId{++generation_ * max_peers + free_slots_.back()};
  peer->name = std::move(name);
  free_slots_.pop_back();
  return peer.get();
}

Result<PeerId> Peers::lookup(std::string_view addresses) {
  if (const auto known = looked_up_.find(addresses); known != looked_up_.end()) return known->second;
  const auto resolved = engine_.methods.resolve(addresses);
  TRY(resolved);
  const auto added = add(base::printable(base::trim(addresses)));
  TRY(added);
  Peer& peer = **added;
  try {
    peer.lookup_text = addresses;
    peer.dialler = std::make_unique<Dialler>(engine_, peer, *resolved);
    for (const Address& address : *resolved) by_address_.emplace(to_string(address), peer.id);
    looked_up_.emplace(addresses, peer.id);
  } catch (const std::bad_alloc&) {
    // The caller never learns the id, so nothing may come to be attached to it.
    std::erase_if(by_address_, [&](const auto& entry) { return entry.second == peer.id; });
    free_slot(static_cast<std::uint64_t>(peer.id) % max_peers);
    return out_of_memory();
  }
  return peer.id;
}

void Peers::free_slot(std::size_t slot) {
  slots_[slot].reset();
  free_slots_.push_back(slot);
}

void Peers::release(Peer& peer) {
  peer.released = true;
  looked_up_.erase(peer.lookup_text);
  const Error why = base::fail(Errc::cancelled, "the peer {} was released", peer.name);
  while (!peer.parked.empty()) engine_.operations.fail(peer.parked.front(), why);
  if (peer.unreported_loss) engine_.note_loss(*std::exchange(peer.unreported_loss, std::nullopt));
  if (Channel* const channel = peer.live_channel()) {
    channel->cancel_all(peer.id, why);
    // The last id stays with the channel while that closes, as its dialler may be needed.
    const auto in_use = [](const Peer* other) { return !other->released && (other->dialler || other->has_arrivals); };
    if (std::ranges::none_of(channel->peers, in_use)) return channel->close();
  }
  detach(peer);
  end_at(peer, {});
}

void Peers::fail_parked(const Error& why) {
  for (const auto& peer : slots_) {
    while (peer && !peer->parked.empty()) engine_.operations.fail(peer->parked.front(), why);
    if (peer && peer->dialler) peer->dialler->rouse();
  }
}

void Peers::close() {
  fail_parked({Errc::cancelled, "the context was closed"});
  for (const auto& peer : slots_) {
    if (peer && peer->unreported_loss) engine_.note_loss(*peer->unreported_loss);
  }
}

void Peers::clear() {
  slots_.clear();
  free_slots_.clear();
  endings_.clear();
}

void Peers::sweep() {
  while (!endings_.empty() && endings_.begin()->first <= engine_.attentive_now()) {
    const PeerId id = endings_.extract(endings_.begin()).mapped();
    const std::size_t slot = static_cast<std::uint64_t>(id) % max_peers;
    if (!slots_[slot] || slots_[slot]->id != id) continue;
    if (const auto& dialler = slots_[slot]->dialler) {
      for (const Address& address : dialler->given()) {
        auto [entry, end] = by_address_.equal_range(to_string(address));
        while (entry != end) entry = entry->second == id ? by_address_.erase(entry) : std::next(entry);
      }
    }
    free_slot(slot);
  }
}

// ---- Channels ----

void Peers::attach(Peer& peer, Channel& channel) {
  if (peer.channel.get() == &channel) return;
  if (peer.channel && peer.channel->cause() && peer.channel->identity == channel.identity) {
    Matcher& older = peer.channel->inbound.matcher;
    if (older.footprint_bytes() <= max_inherited_bytes) {
      channel.inbound.matcher.inherit(older);
    } else {
      engine_.log(LogLevel::warning, "dropped {} that {} sent before it reconnected, and that was never received",
                  base::format_size(older.held_bytes()), peer.name);
    }
  }
  detach(peer);
  // A looked-up id takes the place of one that the caller has never seen.
  if (!channel.peers.empty() && !channel.peers.front()->dialler && !channel.peers.front()->has_arrivals) {
    Peer& unseen = *channel.peers.front();
    detach(unseen);
    end_at(unseen, {});
  }
  channel.peers.push_back(&peer);
  peer.channel = channel.shared_from_this();
}

void Peers::detach(Peer& peer) {
  if (peer.channel) std::erase(peer.channel->peers, &peer);
  peer.channel.reset();
}

bool Peers::on_channel_failed(Channel& channel, const std::optional<Error>& loss) {
  bool loss_taken = false;
  for (; !channel.peers.empty(); channel.peers.erase(channel.peers.begin())) {
    Peer* const peer = channel.peers.front();
    if (peer->has_arrivals && !peer->released) {
      arrivals_.push_back({{.peer = peer->id, .departure = channel.cause()}, {}});
      news_ = true;
    } else if (peer->released || !peer->dialler) {
      end_at(*peer, {});
    }
    peer->has_arrivals = false;
    if (peer->released || !peer->dialler) continue;
    peer->dialler->on_channel_failed();
    if (loss && !std::exchange(loss_taken, true)) peer->unreported_loss = loss;
  }
  return loss_taken;
}

void Peers::on_advertised(Channel& channel, const std::vector<Address>& addresses) {
  if (channel.cause() || channel.is_closing()) return;
  for (const Address& address : addresses) {
    for (auto [entry, end] = by_address_.equal_range(to_string(address)); entry != end; ++entry) {
      Peer* const peer = find(entry->second);
      if (peer != nullptr && peer->live_channel() == nullptr) attach(*peer, channel);
    }
  }
  for (Peer* peer : channel.peers) {
    if (peer->dialler) peer->dialler->learn(channel.identity, addresses);
  }
}

void Peers::rouse_diallers(const Channel& channel) {
  for (Peer* peer : channel.peers) {
    if (peer->dialler) peer->dialler->rouse();
  }
}

bool Peers::are_dials_turned_down(const Channel& channel) {
  return std::ranges::all_of(channel.peers, [&](const Peer* peer) {
    return !peer->dialler || peer->dialler->is_turned_down(channel.down_since());
  });
}

std::string Peers::explain_dials(const Channel& channel) {
  const auto dialled = std::ranges::find_if(channel.peers, [](const Peer* peer) { return peer->dialler != nullptr; });
  return dialled == channel.peers.end() ? "" : (*dialled)->dialler->explain();
}

// ---- Arrivals ----

void Peers::add_arrival(Channel& channel, Tag tag, ConstBytes data) {
  if (channel.cause()) return;
  Peer& peer = *channel.peers.front();
  arrivals_.push_back({{peer.id, tag, {data.begin(), data.end()}}, channel.weak_from_this()});
  peer.has_arrivals = news_ = true;
}

std::optional<Arrival> Peers::take_arrival() {
  if (arrivals_.empty()) return std::nullopt;
  Queued next = std::move(arrivals_.front());
  arrivals_.pop_front();
  if (const auto channel = next.channel.lock()) {
    channel->free_credit(channel->unexpected_budget, cost_of(next.arrival.data.size()));
  }
  if (const Peer* const peer = find(next.arrival.peer); next.arrival.departure && peer != nullptr && !peer->dialler) {
    try {
      engine_.insist([&] { let_linger(*peer); });
      sweep();
    } catch (const std::bad_alloc&) {
      // The peer then stays until it is released. The caller must still hear that it has gone.
      return std::move(next.arrival);
    }
  }
  return std::move(next.arrival);
}

void Peers::let_linger(const Peer& peer) {
  const std::size_t bytes = peer.channel->inbound.matcher.footprint_bytes();
  end_at(peer, bytes > 0 ? engine_.attentive_now() + engine_.options.timeout : Clock::time_point{});
  if (bytes == 0) return;
  lingering_.emplace_back(peer.id, bytes);
  for (lingering_bytes_ += bytes;; lingering_.pop_front()) {
    const Peer* const oldest = find(lingering_.front().first);
    if (oldest != nullptr && (lingering_bytes_ <= max_lingering_bytes || oldest == &peer)) return;
    if (oldest != nullptr) end_at(*oldest, {});
    lingering_bytes_ -= lingering_.front().second;
  }
}

std::size_t Peers::held_bytes() const {
  std::size_t bytes = 0;
  for (const Queued& queued : arrivals_) bytes += queued.arrival.data.size();
  for (const auto& peer : slots_) {
    if (peer && peer->channel && peer->channel->cause()) bytes += peer->channel->inbound.matcher.held_bytes();
  }
  return bytes;
}

}  // namespace bmi::core
