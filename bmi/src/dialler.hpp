// Opens the links to one looked-up peer: the first, those on better or further rails, and
// replacements for those that break. The Timer is when it next has something to decide.
#pragma once

#include "containers.hpp"
#include "paths.hpp"
#include "wire.hpp"

namespace bmi::core {

class Channel;
class Engine;
struct Peer;

class Dialler : public Timer {
 public:
  Dialler(Engine& engine, Peer& peer, std::vector<Address> given);
  /// Tries `route` once, and nothing else.
  Dialler(Engine& engine, Peer& peer, OpenMethod& method, const method::Route& route);
  Dialler(const Dialler&) = delete;
  Dialler& operator=(const Dialler&) = delete;
  ~Dialler();

  [[nodiscard]] Peer& peer() const { return peer_; }
  [[nodiscard]] const std::vector<Address>& given() const { return given_; }
  /// The given addresses, then those that the peer has told of.
  [[nodiscard]] std::vector<Address> known() const;
  [[nodiscard]] std::string explain() const { return paths_.explain(); }
  /// Whether every path has failed since `since`, and the peer's host has refused at least one.
  [[nodiscard]] bool is_turned_down(Clock::time_point since) const;

  /// Has drive() called soon.
  void rouse();
  /// An operation now waits for a connection, and none did before.
  void on_first_parked();
  /// Dials what is wanted, and lets parked operations go on or fail. Not for use inside an event.
  void drive();

  /// Whether the handshake may go on, now that `link`'s listener claims `identity`.
  Result<void> expect(const Link& link, const wire::Token& identity);
  void learn(const wire::Token& identity, std::vector<Address> addresses);
  void on_link_up(const Link& link);
  void on_link_down(const Link& link);
  void on_channel_failed();

 private:
  [[nodiscard]] bool is_given(const Path& path) const { return std::ranges::count(given_, path.route.remote) > 0; }
  [[nodiscard]] bool wanted_while_down(const Path& path, const Channel* channel);
  [[nodiscard]] bool wanted_while_up(const Path& path, const Channel& channel);
  void dial(Path& path);
  void on_failure(Path& path, Error error, bool had_opened);
  void drop_slow_dials();
  void drop_dials();
  void match_leftovers();
  void release_parked(Channel& channel);
  void give_up_if_due(const Channel* channel);
  void fail_parked(const Error& error);
  void announce_fallback(const Channel& channel);
  void look_again_at(Clock::time_point when);

  Engine& engine_;
  Peer& peer_;
  std::vector<Address> given_;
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
