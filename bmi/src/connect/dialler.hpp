// Opens the links to one looked-up peer: the first, those on better or further rails, and
// replacements for those that break. DialPolicy says which are due. The Timer is when it next has something to decide.
#pragma once

#include "connect/address_index.hpp"
#include "connect/paths.hpp"
#include "connect/peer.hpp"
#include "runtime/named_addresses.hpp"

namespace bmi::core {

class Dialler;

class LinkOpener {
 public:
  /// Starts a link on `route`, and takes it through its handshake. It calls the Dialler back at each step.
  virtual Result<Link*> open_link(Dialler& dialler, OpenMethod& method, method::Route route) = 0;

 protected:
  ~LinkOpener() = default;
};

class Dialler final : public Timer, private LinkWatcher {
 public:
  /// What all the diallers of a context share.
  struct Services {
    Methods& methods;
    Resolver& resolver;
    AddressIndex& by_address;
    LinkOpener& opener;
    Timers<Dialler>& timers;  ///< In attentive time. The pump drives each dialler as it falls due.
  };

  /// Starts to resolve the names, so that the peer is known if it dials us before we need it. drive() calls
  /// `on_resolved` after an answer, if the peer has no channel.
  Dialler(Runtime& runtime, const Services& services, Peer& peer, std::vector<GivenAddress> given,
          std::function<void()> on_resolved = {});
  /// Tries `route` once, and nothing else.
  Dialler(Runtime& runtime, const Services& services, Peer& peer, OpenMethod& method, const method::Route& route);
  Dialler(const Dialler&) = delete;
  Dialler& operator=(const Dialler&) = delete;
  ~Dialler();

  [[nodiscard]] Peer& peer() const { return peer_; }
  /// The given addresses, then those that the peer has told of.
  [[nodiscard]] std::vector<Address> known() const;
  /// Whether the peer, on another host, was reached at an address that it does not have. Those that it tells of may
  /// then be of a network that is not ours.
  [[nodiscard]] bool is_forwarded() const;
  [[nodiscard]] const std::vector<Address>& given() const { return given_; }
  [[nodiscard]] bool is_given(const Address& address) const { return std::ranges::count(given_, address) > 0; }
  [[nodiscard]] std::string explain() const;
  [[nodiscard]] const Paths& paths() const { return paths_; }

  /// Has drive() called at the next pump.
  void schedule();
  [[nodiscard]] bool is_scheduled() const { return is_linked(); }
  /// An operation now waits for a connection, and none did before.
  void on_first_parked();
  /// Ends a parked operation.
  void cancel(Op& op, Error why);
  /// What a parked operation waits for.
  [[nodiscard]] std::string describe_wait() const;
  /// Dials what is wanted, and lets parked operations go on or fail. Not for use inside an event.
  void drive();

  /// Whether `identity`, found at the given `address`, may be taken for the peer. If a name has moved, its old address
  /// may have passed to another process with the same secret.
  [[nodiscard]] bool accept_at(const Address& address, const wire::Token& identity);
  /// Whether the handshake may go on, now that `link`'s listener claims `identity`.
  Result<void> expect(const Link& link, const wire::Token& identity);
  /// Lets `link` go on to join, unless another path of its rail has got there first.
  Result<void> claim_rail(const Link& link);
  void learn(const wire::Token& identity, std::vector<Address> addresses);
  void on_link_up(const Link& link);
  void on_channel_failed();

 private:
  /// A process that was taken for the peer on an old answer, because the name server was down.
  struct Unconfirmed {
    Address address;
    wire::Token identity;
  };

  void on_link_down(const Link& link) override;

  void on_name_answered();
  void take_resolved();
  /// Asks for the names anew when the peer has just gone down, or is sought after a rest.
  void outdate_names(bool is_up, bool is_idle);
  /// Goes on asking for the name behind `unconfirmed_`, and fails the channel if it turns out to have moved.
  void confirm_peer();
  /// Keeps the names fresh while no link is up. Returns whether dials should wait for their answers.
  [[nodiscard]] bool follow_names(const Channel* channel);
  void plan();
  void dial_due_paths(const Channel* channel);
  void dial(Path& path);
  void on_miss(Path& path, Error error, bool had_opened);
  void on_failure(Path& path, Error error, bool had_opened);
  void forgive_misses();
  void drop_slow_dials();
  void drop_dials();
  void match_leftovers();
  void release_parked(Channel& channel);
  void give_up_if_due(const Channel* channel);
  void fail_parked(const Error& error);
  void announce_fallback(const Channel& channel);
  void look_again_at(Clock::time_point when);
  [[nodiscard]] Clock::time_point now() const { return runtime_.clock.attentive_now(); }

  Runtime& runtime_;
  Services services_;
  Peer& peer_;
  NamedAddresses named_;
  std::function<void()> on_resolved_;
  bool has_new_answer_ = false;
  bool has_been_up_ = false;                  ///< Since the names were last outdated.
  bool has_turned_down_ = false;              ///< A dial has failed only for want of an answer.
  std::optional<wire::Token> last_identity_;  ///< It outlasts the channel.
  std::optional<Unconfirmed> unconfirmed_;
  bool has_warned_of_names_ = false;
  std::vector<Address> given_;  ///< What `named_` stood for when it was last read.
  AddressIndex::Listing listing_{services_.by_address};
  std::vector<Address> learned_;
  std::optional<wire::Token> learned_from_;
  bool single_attempt_ = false;
  bool was_refused_ = false;  ///< Operations have ended with a refusal, and no link has come up since.
  Paths paths_;
  std::optional<Clock::time_point> planned_at_;
  Clock::time_point parked_since_;
  Clock::time_point up_since_ = never;
  Clock::time_point sought_since_ = never;  ///< While a link is needed, and none is up.
  std::optional<unsigned> announced_rank_;  ///< The method last fallen back to.
  Clock::time_point next_look_ = never;
};

}  // namespace bmi::core
