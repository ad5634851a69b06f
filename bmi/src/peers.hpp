// The ids that a caller knows its peers by, and the arrivals that name them.
#pragma once

#include <deque>
#include <map>

#include "channel.hpp"
#include "dialler.hpp"

namespace bmi::core {

struct Peer {
  PeerId id{};
  std::string name;
  std::string lookup_text;
  std::unique_ptr<Dialler> dialler;  ///< Null if the peer dialled us.
  /// It may have failed, and then only holds messages that are still to be received.
  std::shared_ptr<Channel> channel;
  OpQueue parked;
  bool has_arrivals = false;  ///< From this channel, so its departure is announced.
  bool released = false;
  std::optional<Error> unreported_loss;

  [[nodiscard]] Channel* live_channel() const { return channel && !channel->cause() ? channel.get() : nullptr; }
};

class Peers {
 public:
  explicit Peers(Engine& engine) : engine_(engine) {}

  Result<PeerId> lookup(std::string_view addresses);
  Result<Peer*> add(std::string name);
  /// Null if `id` is stale.
  [[nodiscard]] Peer* find(PeerId id) const {
    const std::size_t slot = static_cast<std::uint64_t>(id) % max_peers;
    Peer* const peer = slot < slots_.size() ? slots_[slot].get() : nullptr;
    return peer != nullptr && peer->id == id && !peer->released ? peer : nullptr;
  }
  void release(Peer& peer);
  /// Ends all that waits for a connection.
  void fail_parked(const Error& why);
  /// Cancels the same, and notes the losses that no caller has heard of.
  void close();
  void clear();
  [[nodiscard]] bool full() const { return count() == max_peers; }
  [[nodiscard]] std::size_t count() const { return slots_.size() - free_slots_.size(); }

  void attach(Peer& peer, Channel& channel);
  /// Returns whether a peer has taken `loss`, to report it at its next post.
  bool on_channel_failed(Channel& channel, const std::optional<Error>& loss);
  void on_advertised(Channel& channel, const std::vector<Address>& addresses);
  static void rouse_diallers(const Channel& channel);
  /// True too if nobody dials the channel's peer.
  [[nodiscard]] static bool are_dials_turned_down(const Channel& channel);
  [[nodiscard]] static std::string explain_dials(const Channel& channel);

  void add_arrival(Channel& channel, Tag tag, ConstBytes data);
  [[nodiscard]] std::optional<Arrival> take_arrival();
  /// Whether any has come since the last call.
  [[nodiscard]] bool take_news() { return std::exchange(news_, false); }
  [[nodiscard]] bool has_news() const { return news_; }
  [[nodiscard]] std::size_t held_bytes() const;

  /// Ends the peers whose time has come. Not for use inside an event.
  void sweep();

 private:
  struct Queued {
    Arrival arrival;
    std::weak_ptr<Channel> channel;  ///< Gets its credit back.
  };

  void free_slot(std::size_t slot);
  void detach(Peer& peer);
  /// Ends a departed peer, after a while if it has left messages to receive.
  void let_linger(const Peer& peer);
  void end_at(const Peer& peer, Clock::time_point when) { endings_.emplace(when, peer.id); }

  Engine& engine_;
  std::vector<std::unique_ptr<Peer>> slots_;
  std::vector<std::size_t> free_slots_;
  std::uint64_t generation_ = 0;
  std::map<std::string, PeerId, std::less<>> looked_up_;
  std::multimap<std::string, PeerId> by_address_;  ///< Looked-up peers, by each resolved address.
  std::multimap<Clock::time_point, PeerId> endings_;
  std::deque<std::pair<PeerId, std::size_t>> lingering_;  ///< Oldest first, with the bytes that each left.
  std::size_t lingering_bytes_ = 0;
  std::deque<Queued> arrivals_;
  bool news_ = false;
};

}  // namespace bmi::core
