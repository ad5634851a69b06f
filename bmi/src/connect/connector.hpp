// The dialler's side of a handshake: it proves who we are, and gives the link to the peer's channel.
#pragma once

#include "channel/channel_table.hpp"
#include "connect/peers.hpp"
#include "group/group.hpp"
#include "link/link_table.hpp"

namespace bmi::core {

class Connector final : public LinkOpener {
 public:
  Connector(const Credentials& credentials, Methods& methods, LinkTable& links, ChannelTable& channels, Peers& peers,
            const Membership& membership)
      : credentials_(credentials),
        methods_(methods),
        links_(links),
        channels_(channels),
        peers_(peers),
        membership_(membership) {}

  Result<Link*> open_link(Dialler& dialler, OpenMethod& method, method::Route route) override;

 private:
  /// Owns a dialled link until its handshake ends. A dialler fails such links before it ends itself.
  class Attempt final : public LinkOwner {
   public:
    ///   awaiting_challenge -> awaiting_welcome   our proof is queued
    enum class State : std::uint8_t { awaiting_challenge, awaiting_welcome };

    Attempt(Connector& connector, Dialler& caller, bool only_introduces)
        : handshake(connector.credentials_, Role::dialler),
          dialler(caller),
          introduction_only(only_introduces),
          connector_(connector) {}
    void on_open(Link& link) override { link.queue(handshake.greeting()); }
    void on_frame(Link& link, ConstBytes frame) override { connector_.on_frame(*this, link, frame); }
    [[nodiscard]] Error explain(Error cause) const override {
      return connector_.credentials_.explain(std::move(cause));
    }

    Handshake handshake;
    Dialler& dialler;
    const bool introduction_only;  ///< Dialled only to learn addresses.
    State state = State::awaiting_challenge;
    std::uint64_t offered_epoch = 0;  ///< Of the channel that our proof named.

   private:
    Connector& connector_;
  };

  void on_frame(Attempt& attempt, Link& link, ConstBytes frame);
  Result<void> on_challenge(Attempt& attempt, Link& link, ConstBytes frame);
  Result<void> on_welcome(Attempt& attempt, Link& link, ConstBytes frame);
  /// The channel that `welcome` lets the link join.
  Result<Channel*> choose_channel(const Attempt& attempt, const Voucher& welcome);
  void tell_addresses(Channel& channel);

  const Credentials& credentials_;
  Methods& methods_;
  LinkTable& links_;
  ChannelTable& channels_;
  Peers& peers_;
  const Membership& membership_;
};

}  // namespace bmi::core
