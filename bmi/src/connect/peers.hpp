// The ids that a caller knows its peers by, and which channel stands behind each.
#pragma once

#include <deque>
#include <map>

#include "connect/arrivals.hpp"
#include "connect/dialler.hpp"

namespace bmi::core {

struct PeerEntry : Peer {
  std::unique_ptr<Dialler> dialler;  ///< Null if the peer dialled us.
  std::string lookup_text;
};

class Peers final : public ChannelEvents {
 public:
  Peers(Runtime& runtime, Methods& methods, Dialler::Services dialling, Arrivals& arrivals)
      : runtime_(runtime), methods_(methods), dialling_(dialling), arrivals_(arrivals) {}

  Result<PeerId> lookup(std::string_view addresses);
  /// For a caller that would rather wait for a name server: the names in `addresses` that have no address here. There
  /// are none if that text is a peer's already, or is wrong.
  [[nodiscard]] std::vector<std::string> unresolved_names(std::string_view addresses);
  /// As lookup(), once Resolver has been told of those. It fails if the peer is new, and has no address.
  Result<PeerId> lookup_resolved(std::string_view addresses);
  /// A peer that is dialled once, on `route` alone.
  Result<PeerId> add_for_trial(OpenMethod& method, const method::Route& route);
  /// A peer that has dialled us. Only while !is_full().
  void add_caller(std::string name, Channel& channel);
  /// Null if `id` is stale.
  [[nodiscard]] PeerEntry* find(PeerId id) const {
    const std::size_t slot = slot_of(id);
    PeerEntry* const peer = slot < slots_.size() ? slots_[slot].get() : nullptr;
    return peer != nullptr && peer->id == id && !peer->released ? peer : nullptr;
  }
  /// The channel that posts to `id` may go straight to, if one is known: the peer has not been released, and has
  /// nothing parked and no loss to report. Otherwise null.
  [[nodiscard]] Channel* find_route(PeerId id) const {
    const Route& route = routes_[static_cast<std::uint64_t>(id) & route_mask_];
    return route.id == id ? route.channel : nullptr;
  }
  /// All of that is so for `peer` now.
  void set_route(const Peer& peer) { routes_[slot_of(peer.id)] = {peer.id, peer.channel.get()}; }
  void drop_route(const Peer& peer) { routes_[slot_of(peer.id)] = {}; }

  void release(PeerEntry& peer);
  /// Makes `channel` the peer's. If its last one led to the same context, the unreceived messages carry over.
  void attach(Peer& peer, Channel& channel);

  [[nodiscard]] std::optional<Arrival> take_arrival();
  /// Ends the peers whose time has come. Not for use inside an event.
  void sweep();

  /// Ends all that waits for a connection.
  void fail_parked(const Error& why);
  /// Cancels the same, and notes the losses that no caller has heard of.
  void close();
  void clear();

  [[nodiscard]] bool is_full() const { return count() == max_peers; }
  [[nodiscard]] std::size_t count() const { return slots_.size() - free_slots_.size(); }
  /// Of messages that have outlived their channels.
  [[nodiscard]] std::size_t leftover_bytes() const;
  void check_invariants() const;

 private:
  void on_unexpected(Channel& channel, Tag tag, ConstBytes data) override;
  void on_addresses(Channel& channel, std::string_view advertisement) override;
  void on_links_wanted(const Channel& channel) override;
  void on_watched_message(const Channel& channel) override;
  void on_failed(Channel& channel) override;
  [[nodiscard]] std::string explain_dials(const Channel& channel) const override;
  [[nodiscard]] bool are_dials_refused(const Channel& channel) const override;

  [[nodiscard]] static std::size_t slot_of(PeerId id) { return static_cast<std::uint64_t>(id) % max_peers; }
  /// For an id that a channel lists, which may have been released.
  [[nodiscard]] PeerEntry& at(PeerId id) const { return *slots_[slot_of(id)]; }
  Result<PeerEntry*> add(std::string name);
  void free_slot(std::size_t slot);
  void detach(Peer& peer);
  /// Gives `channel` to the looked-up peers that have none, and were given one of its peer's `addresses`.
  void attach_looked_up(Channel& channel, std::span<const Address> addresses);
  /// The converse, for a peer with no channel whose names have just been resolved.
  void attach_to_advertiser(PeerEntry& peer);
  /// Returns whether a peer has taken `loss`, to report it at its next post.
  bool tell_of_failure(Channel& channel, const std::optional<Error>& loss);
  /// Ends a departed peer, after a while if it has left messages to receive.
  void let_linger(const Peer& peer);
  void end_at(const Peer& peer, Clock::time_point when) { endings_.emplace(when, peer.id); }

  struct Route {
    PeerId id{};
    Channel* channel = nullptr;
  };

  using Advertisers = ByAddress<std::weak_ptr<Channel>>;
  struct Advertisement {
    explicit Advertisement(Advertisers& index) : listing(index) {}

    std::vector<Address> addresses;
    Advertisers::Listing listing;
  };

  std::vector<Route> routes_{1};  ///< By slot. Its size is a power of two, so that any id names an entry.
  std::size_t route_mask_ = 0;
  std::vector<std::unique_ptr<PeerEntry>> slots_;
  Runtime& runtime_;
  Methods& methods_;
  Dialler::Services dialling_;
  Arrivals& arrivals_;
  std::vector<std::uint32_t> free_slots_;
  std::map<std::string, PeerId, std::less<>> looked_up_;
  Advertisers advertisers_;
  std::map<const Channel*, Advertisement> advertisements_;  ///< The last of each live channel.
  std::multimap<Clock::time_point, PeerId> endings_;
  std::deque<std::pair<PeerId, std::size_t>> lingering_;  ///< Oldest first, with the bytes that each left.
  std::size_t lingering_bytes_ = 0;
};

}  // namespace bmi::core
