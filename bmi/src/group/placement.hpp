// Which context of a group each peer belongs to, and the connections that are on their way to each.
//
// It is safe from any thread. Its lock is taken only as links and peers come and go, and never for a message.
#pragma once

#include <base/wakeup.hpp>
#include <bmi/method.hpp>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "util/containers.hpp"

namespace bmi::core {

/// A context's place in its group, from 0.
enum class MemberId : std::size_t {};

class Placement;

/// Keeps a peer with its context. Each connection holds one through its handshake, and then the channel does.
class Assignment {
 public:
  Assignment() = default;
  Assignment(Assignment&& other) noexcept : placement_(std::exchange(other.placement_, nullptr)), peer_(other.peer_) {}
  Assignment& operator=(Assignment&& other) noexcept {
    std::swap(placement_, other.placement_);
    std::swap(peer_, other.peer_);
    return *this;
  }
  ~Assignment();

  explicit operator bool() const { return placement_ != nullptr; }

 private:
  friend class Placement;
  Assignment(Placement& placement, method::DiallerId peer) : placement_(&placement), peer_(peer) {}

  Placement* placement_ = nullptr;
  method::DiallerId peer_{};
};

class Placement {
 public:
  struct Delivery {
    std::string method;
    std::unique_ptr<method::Incoming> connection;
    Assignment assignment;
    Clock::time_point since;
  };

  /// A peer that nothing holds keeps its context for `timeout`, and a connection waits as long to be taken.
  Placement(std::size_t members, Clock::duration timeout, Clock::time_point now)
      : timeout_(timeout), now_(now), members_(members) {}
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  ~Placement();
  Result<void> open();

  // ---- For the listener ----

  /// Leaves `connection` for the peer's context or, if it has none, for the one with the fewest peers.
  void deliver(method::DiallerId peer, std::string method, std::unique_ptr<method::Incoming> connection);
  void tick(Clock::time_point now);

  // ---- For a context ----

  /// Readable while take() may have something.
  [[nodiscard]] int descriptor(MemberId member) const { return at(member).wakeup.descriptor(); }
  [[nodiscard]] std::optional<Delivery> take(MemberId member);
  /// Makes `peer`, which the context has dialled, its own. Empty if that is another context's.
  [[nodiscard]] Assignment claim(MemberId member, method::DiallerId peer);
  /// It gets no new peers. Those that it has may still need links, until leave().
  void begin_leaving(MemberId member);
  void leave(MemberId member) noexcept;

 private:
  friend class Assignment;

  struct Member {
    ///   open   -> closing   begin_leaving()
    ///   either -> gone      leave()
    enum class State : std::uint8_t { open, closing, gone };

    State state = State::open;
    std::size_t peers = 0;  ///< That an Assignment holds.
    std::deque<Delivery> inbox;
    base::Wakeup wakeup;
  };

  struct Entry {
    method::DiallerId peer{};
    Member* member = nullptr;
    std::size_t holders = 0;
    Hook in_unheld;
    Clock::time_point unheld_since;
  };

  /// Above any burst of honest clients. Past it a connection is turned away, and an honest client dials again.
  static constexpr std::size_t max_inbox = 1024;

  [[nodiscard]] Member& at(MemberId member) { return members_[static_cast<std::size_t>(member)]; }
  [[nodiscard]] const Member& at(MemberId member) const { return members_[static_cast<std::size_t>(member)]; }
  /// Takes the lock. So no Assignment, and no Delivery, may be destroyed under it.
  void release(method::DiallerId peer) noexcept;
  /// The oldest in `member`'s inbox, unless it came after `latest`.
  [[nodiscard]] std::optional<Delivery> take_if_older(Member& member, Clock::time_point latest);

  // These need the lock.
  [[nodiscard]] Entry& find_or_add(method::DiallerId peer);
  [[nodiscard]] static bool must_move(const Entry& entry);
  [[nodiscard]] Member& choose_member();
  [[nodiscard]] Assignment hold(Entry& entry, Member& member);
  void forget_oldest_unheld();

  std::mutex mutex_;
  const Clock::duration timeout_;
  Clock::time_point now_;  ///< As of the last tick.
  std::vector<Member> members_;
  std::size_t next_member_ = 0;  ///< Wins the next tie.
  std::unordered_map<method::DiallerId, Entry> entries_;
  List<Entry, &Entry::in_unheld> unheld_;  ///< Oldest first.
  std::size_t unheld_count_ = 0;
};

}  // namespace bmi::core
