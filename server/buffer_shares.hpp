// Decides which request gets a buffer next, and which clients have kept theirs for too long. It has no network and no
// clock of its own.
#pragma once

#include <boost/intrusive/list.hpp>
#include <protocol/pool.hpp>

namespace pfs::server {

class BufferShares {
  using Hook = boost::intrusive::list_base_hook<boost::intrusive::tag<BufferShares>>;
  template <class Item>
  using List = boost::intrusive::list<Item, boost::intrusive::base_hook<Hook>>;

 public:
  using Time = bmi::Clock::time_point;
  using Duration = bmi::Clock::duration;

  /// Each use has buffers that the other cannot take, and a client has a share of each.
  enum class Use { data, names };

  static constexpr std::size_t max_buffers = 11 * protocol::Pool::slab_buffers;
  static constexpr std::size_t reserved_per_use = 2 * protocol::Pool::slab_buffers;
  static constexpr std::size_t max_share = 16;
  /// A client that is waiting for us sends a hello twice in this time.
  static constexpr std::chrono::milliseconds min_patience{1000};

  class Client;

  /// One request's need for a buffer: none, then waiting after ask(), holding after grant(), and none after release().
  class Claim : public Hook {
   public:
    /// A padded one. Empty unless it holds one.
    [[nodiscard]] bmi::Bytes buffer() const { return buffer_.padded(); }

   private:
    friend BufferShares;
    Client* client_ = nullptr;
    Use use_{};
    Time granted_at_;
    protocol::Pool::Lease buffer_;
  };

 private:
  /// What one client has of one use. It is in that use's queue while it has a claim waiting.
  struct Share : Hook {
    List<Claim> waiting;
    std::size_t held = 0;
  };

 public:
  /// It must outlive its claims, and each must be released before it ends.
  class Client : public Hook {
   public:
    [[nodiscard]] List<Claim>& holding() { return holding_; }
    /// Null if none is.
    [[nodiscard]] Claim* any_waiting();

   private:
    friend BufferShares;
    std::array<Share, 2> shares_;
    List<Claim> holding_;
    Time heard_at_;
    Duration patience_ = min_patience;
    bool is_silent_ = false;
  };

  explicit BufferShares(Duration max_patience) : max_patience_(std::max<Duration>(max_patience, min_patience)) {}

  void ask(Client& client, Claim& claim, Use use);
  /// Gives a buffer to the claim whose turn it is. Null if all must wait, also for lack of memory.
  [[nodiscard]] Claim* grant(Time now);
  /// Ends a claim, in any state.
  void release(Claim& claim);

  /// The client's program has just shown that it runs.
  void on_heard(Client& client, Time now) const;
  /// As on_heard(), where the sign is that the bytes of `claim` have crossed the network.
  void on_transferred(const Claim& claim, Time now) const;

  /// While buffers are scarce, calls `take_back` for each client that has claims and has been silent for too long.
  /// It may release that client's claims.
  template <class TakeBack>
  void for_each_silent(Time now, const TakeBack& take_back) {
    if (!is_scarce()) return;
    for (auto next = claimants_.begin(); next != claimants_.end();) {
      Client& client = *next++;
      if (now - client.heard_at_ < client.patience_) continue;
      client.is_silent_ = true;
      take_back(client);
    }
  }

  /// Until then, each client can have most of its share of either use.
  [[nodiscard]] bool is_scarce() const { return held() > max_buffers / 2; }
  [[nodiscard]] std::size_t held() const { return lines_[0].held + lines_[1].held; }
  [[nodiscard]] std::size_t waiting() const { return waiting_; }

 private:
  struct Line {
    List<Share> queue;  ///< The one that was served longest ago comes first.
    std::size_t held = 0;
  };

  [[nodiscard]] Claim* grant_from(Line& line, Time now);

  Duration max_patience_;
  protocol::Pool pool_;
  std::array<Line, 2> lines_;
  List<Client> claimants_;
  std::size_t waiting_ = 0;
};

}  // namespace pfs::server
