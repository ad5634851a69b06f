// The listener's side of a handshake: it checks who has dialled, and decides which channel the link joins.
#pragma once

#include "channel/channel_table.hpp"
#include "connect/outer_addresses.hpp"
#include "connect/peers.hpp"
#include "group/group.hpp"
#include "link/link_table.hpp"

namespace bmi::core {

class Admission final : public method::Acceptor {
 public:
  Admission(Runtime& runtime, const Credentials& credentials, Methods& methods, OuterAddresses& outer_addresses,
            LinkTable& links, ChannelTable& channels, Peers& peers)
      : runtime_(runtime),
        credentials_(credentials),
        methods_(methods),
        outer_addresses_(outer_addresses),
        links_(links),
        channels_(channels),
        peers_(peers) {}

  /// Takes a batch of the connections that a group's listener has left for this context.
  void adopt_from(const Membership& membership);
  /// Drops the links whose handshake has taken too long.
  void tick();
  /// Turns away all who dial from now on, and tells them `why`.
  void admit_nobody(std::string why) { barred_because_ = std::move(why); }

 private:
  /// Owns an accepted link until its handshake ends.
  class Stranger final : public LinkOwner {
   public:
    ///   awaiting_hello -> awaiting_proof   the dialler's hello is in order
    ///   either         -> turned_away      a step fails, or the link joins no channel
    enum class State : std::uint8_t { awaiting_hello, awaiting_proof, turned_away };

    explicit Stranger(Admission& admission)
        : handshake(admission.credentials_, Role::listener), admission_(admission) {}
    void on_frame(Link& from, ConstBytes frame) override { admission_.on_frame(*this, from, frame); }
    [[nodiscard]] Error explain(Error cause) const override {
      return admission_.credentials_.explain(std::move(cause));
    }
    void on_closed(Link& /*link*/) noexcept override { admission_.forget(*this); }

    Handshake handshake;
    State state = State::awaiting_hello;
    Link* link = nullptr;
    Hook in_list;
    Assignment assignment;  ///< In a group.

   private:
    Admission& admission_;
  };

  method::LinkEvents& accept(std::unique_ptr<method::Link> transport) override;
  [[nodiscard]] method::Passwords passwords(const Address& local) const override {
    return credentials_.passwords(local);
  }

  void on_frame(Stranger& stranger, Link& link, ConstBytes frame);
  static Result<void> on_hello(Stranger& stranger, ConstBytes frame);
  Result<void> on_proof(Stranger& stranger, ConstBytes frame);
  /// Answers and fails a proof that was made for another listener, which could be passing it on.
  Result<void> check_dialled_address(const Stranger& stranger, const Voucher& proof);
  [[nodiscard]] wire::Verdict judge(const Stranger& stranger, const Voucher& proof);
  void turn_away(Stranger& stranger, const Error& why);
  /// Stops counting `stranger`.
  void forget(Stranger& stranger);
  void drop_oldest();

  Runtime& runtime_;
  const Credentials& credentials_;
  Methods& methods_;
  OuterAddresses& outer_addresses_;
  LinkTable& links_;
  ChannelTable& channels_;
  Peers& peers_;
  List<Stranger, &Stranger::in_list> strangers_;  ///< Oldest first.
  std::size_t stranger_count_ = 0;
  Assignment adopted_;            ///< Of the connection that a method is adopting just now.
  Clock::time_point warn_after_;  ///< Strangers cannot flood the log.
  std::optional<std::string> barred_because_;
};

}  // namespace bmi::core
