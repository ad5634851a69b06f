// The channels of a context that have not ended. It finds them by identity, and gives them their turns.
#pragma once

#include <map>
#include <vector>

#include "channel/channel.hpp"

namespace bmi::core {

class ChannelTable {
 public:
  ChannelTable(Runtime& runtime, ChannelEvents& events)
      : runtime_(runtime), events_(events), lists_{WorkList<Channel>(runtime.work)} {}

  /// The channel that takes links to the context `identity`, or null.
  [[nodiscard]] Channel* find(const wire::Token& identity) const;
  Channel& find_or_make(const wire::Token& identity);

  /// Gives one dirty channel its turn. False if there is none.
  bool pump_one();
  void tick();
  /// Sends the acknowledgements that were waiting for a frame to ride on.
  void acknowledge_all();

  [[nodiscard]] bool empty() const { return all_.empty(); }
  /// Drops every channel. Their links must be gone.
  void clear();

  /// Calls `visit(Channel&)` for each. That must neither make nor pump a channel.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& channel : all_) visit(*channel);
  }

 private:
  /// This may destroy it.
  void remove(Channel& channel);

  Runtime& runtime_;
  ChannelEvents& events_;
  ChannelLists lists_;
  /// A peer shares its channel, and keeps one that has ended for the messages that are still to be received.
  std::vector<std::shared_ptr<Channel>> all_;
  std::map<wire::Token, Channel*> by_identity_;  ///< The newest for each.
  std::uint64_t last_epoch_ = 0;
};

}  // namespace bmi::core
