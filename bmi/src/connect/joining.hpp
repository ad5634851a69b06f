// What the two sides of a handshake have in common as it ends.
#pragma once

#include "channel/channel.hpp"

namespace bmi::core {

/// Gives `link` to `channel`, once the peer's `voucher` has been accepted.
inline void join_channel(Methods& methods, Link& link, const Handshake& handshake, const Voucher& voucher,
                         Channel& channel) {
  channel.ends.peer_epoch = voucher.epoch;
  channel.ends.same_host = voucher.same_host;
  link.identify(handshake.link_token(), methods.rail(link.method(), link.info().device));
  channel.add_link(link);
}

/// Why a channel fails when a handshake shows that the peer no longer has its end of it.
[[nodiscard]] inline Error dropped_by_peer(const Channel& channel) {
  const std::string& loss = channel.liveness().last_loss();
  return base::fail(Errc::peer_lost, "lost {}: it has dropped its end of the connection{}", channel.name(),
                    loss.empty() ? "" : " (" + loss + ")");
}

/// Why a link that only served as an introduction ends.
[[nodiscard]] inline Error introduced() {
  return {Errc::unreachable,
          "`devices` or `interfaces` leaves this rail out at one end, so it only serves to learn addresses"};
}

}  // namespace bmi::core
