// Looks at, or drops, a peer's messages without receiving them, whether or not it has a channel just now.
#pragma once

#include "connect/peer.hpp"

namespace bmi::core {

/// As Context::discard().
Result<void> discard(Peer& peer, Tag tag);
/// As Context::probe().
[[nodiscard]] std::optional<std::size_t> probe(Peer& peer, Tag tag);
/// The peer has just been given a channel, which takes over the discards that were waiting for one.
void hand_over_discards(Peer& peer);

}  // namespace bmi::core
