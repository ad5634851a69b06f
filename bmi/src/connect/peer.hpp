// What stands behind one PeerId.
#pragma once

#include "channel/channel.hpp"

namespace bmi::core {

struct Peer {
  /// Null unless it has a channel that has not failed.
  [[nodiscard]] Channel* live_channel() const { return channel && !channel->has_failed() ? channel.get() : nullptr; }

  PeerId id{};
  /// It may have failed, and then only holds messages that are still to be received.
  std::shared_ptr<Channel> channel;
  OpQueue parked;  ///< Operations that wait for a connection.
  bool released = false;
  bool has_arrivals = false;  ///< From this channel, so its departure is announced.
  std::optional<Error> unreported_loss;
  std::string name;
  Discards discards;        ///< For its next channel.
  bool is_watched = false;  ///< A probe has found nothing, and no message has ended a wait since.
};

}  // namespace bmi::core
