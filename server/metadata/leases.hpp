// What each session holds. It lives in the keeper's memory alone: after a start, sessions have one term to say it
// again.
#pragma once

#include <map>
#include <protocol/envelope.hpp>
#include <rpc/runtime.hpp>
#include <server/connection_id.hpp>
#include <set>
#include <unordered_map>

namespace pfs::server {

class Leases {
 public:
  Leases(rpc::Duration term, rpc::Instant now) : term_(term), last_seen_(now) {}

  [[nodiscard]] rpc::Duration term() const { return term_; }
  /// Ends the leases that have run out. True if any has, or the first term has. Call it at least once a second: a
  /// longer gap means that the keeper itself was held up, and counts for little.
  bool advance(rpc::Instant now);

  /// Renews the lease, and adds `id` to what it holds.
  void grant(protocol::RequestId request, ConnectionId connection, protocol::HeldId id);
  /// Renews the lease. True if it has let go of something.
  bool renew(protocol::RequestId request, ConnectionId connection, const protocol::Renew& list);
  [[nodiscard]] bool has_room(protocol::SessionId session) const;

  /// Whether sessions from before the start may still come and say what they hold.
  [[nodiscard]] bool is_in_grace() const { return age_ < term_; }
  [[nodiscard]] bool is_held(protocol::HeldId id) const { return holders_.contains(id); }
  [[nodiscard]] bool holds(protocol::SessionId session, protocol::HeldId id) const;
  /// Whether the session may still want `id`, which it was given by the request with `serial`.
  [[nodiscard]] bool keeps(protocol::SessionId session, protocol::HeldId id, protocol::Serial serial) const;
  /// Whether it has a lease, and its connection is among `linked`, which are sorted.
  [[nodiscard]] bool is_present(protocol::SessionId session, std::span<const ConnectionId> linked) const;

 private:
  struct Lease {
    rpc::Duration ends{};
    ConnectionId connection{};
    std::map<protocol::HeldId, protocol::Serial> held;  ///< With the request that last said so.
    protocol::Serial listed_at{};                       ///< That of its last list, if it has sent one.
    std::set<protocol::Serial> awaited;
  };

  Lease& renewed(protocol::SessionId session, ConnectionId connection);
  void hold(Lease& lease, protocol::HeldId id, protocol::Serial serial);
  void release(protocol::HeldId id);

  rpc::Duration term_;
  rpc::Instant last_seen_;
  rpc::Duration age_{};  ///< Time as the keeper has lived it.
  std::map<protocol::SessionId, Lease> leases_;
  std::unordered_map<protocol::HeldId, std::size_t> holders_;
};

}  // namespace pfs::server
