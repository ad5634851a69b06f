#include "connect/waiting_messages.hpp"

namespace bmi::core {

Result<void> discard(Peer& peer, Tag tag) {
  const bool was_held = peer.channel && peer.channel->receiver().try_discard_held(tag);
  if (was_held) return {};
  Channel* const channel = peer.live_channel();
  // What was under way went with the connection. Kept, the discard would take the reply to a call that is yet to come.
  if (channel == nullptr && peer.channel && peer.parked.empty()) return {};
  const Discards& known = channel != nullptr ? channel->receiver().matcher().discards() : peer.discards;
  if (known.runs() >= Discards::max_runs) {
    return base::fail(Errc::limit, "{} runs of tags are to be discarded for {}, which is the limit; release the peer",
                      known.runs(), peer.name);
  }
  if (channel != nullptr) {
    channel->receiver().matcher().add_discard(tag);
  } else {
    peer.discards.add(tag);
  }
  return {};
}

std::optional<std::size_t> probe(Peer& peer, Tag tag) {
  const UnmatchedMessage* const message =
      peer.channel ? peer.channel->receiver().matcher().first_unmatched(tag) : nullptr;
  if (message != nullptr) return message->size;
  peer.is_watched = true;
  if (Channel* const channel = peer.live_channel()) channel->receiver().watch();
  return std::nullopt;
}

void hand_over_discards(Peer& peer) {
  Receiver& receiver = peer.channel->receiver();
  // The channel may be older than the peer's id, and hold messages already.
  while (!peer.discards.empty()) {
    const Tag tag = peer.discards.lowest();
    const bool was_held = receiver.try_discard_held(tag);
    if (!was_held) receiver.matcher().add_discard(tag);
    peer.discards.remove(tag);
  }
}

}  // namespace bmi::core
