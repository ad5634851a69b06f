// The ways that may lead to one peer, and how each has fared.
#pragma once

#include <boost/container/small_vector.hpp>
#include <list>

#include "connect/backoff.hpp"
#include "link/link.hpp"

namespace bmi::core {

struct Path {
  Path(OpenMethod& its_method, method::Route its_route);

  [[nodiscard]] bool is_speculative() const { return route.dialling == method::Dialling::speculative; }
  /// It is speculative, and has yet to reach this peer.
  [[nodiscard]] bool is_guess() const { return is_speculative() && !proven; }
  [[nodiscard]] bool has_open_dial() const { return dial != nullptr && dial->has_opened(); }
  [[nodiscard]] bool shares_rail(const Path& other) const {
    return method == other.method && route.device == other.route.device;
  }
  /// When its pause ends.
  [[nodiscard]] Clock::time_point retry_at(bool is_peer_up, Clock::duration timeout) const;
  /// Closes its dial, if it has one. That counts as no failure.
  void drop_dial();

  OpenMethod* method;
  method::Route route;
  Link* dial = nullptr;                            ///< Connecting, or in its handshake. It has one at a time.
  boost::container::small_vector<Link*, 1> links;  ///< Those that have joined a channel.
  bool claims_rail = false;                        ///< Its dial has got so far that no other path of the rail may join.
  bool planned = true;                             ///< The last plan lists it.
  bool given = false;   ///< It leads to an address that the caller gave, and not only to one that the peer told of.
  bool proven = false;  ///< It has reached this very peer.
  Backoff backoff;

  /// How the last attempt, or link, ended.
  struct Failure {
    Error error;
    Clock::time_point at;
    bool had_opened = false;

    /// Whether it met anything but silence.
    [[nodiscard]] bool was_answered() const {
      return had_opened || (error.code != Errc::unreachable && error.code != Errc::timed_out);
    }
    /// Whether the peer's host answered, with a refusal.
    [[nodiscard]] bool is_refusal() const {
      return !had_opened && (error.code == Errc::refused || error.code == Errc::peer_lost);
    }
  };
  std::optional<Failure> failure;
};

class Paths {
 public:
  /// Asks each method how it would reach `addresses`. Paths keep their history, even if a plan leaves them out.
  void plan(Methods& methods, std::span<const Address> addresses);
  void set_only(OpenMethod& method, method::Route route) { paths_.emplace_back(method, std::move(route)); }
  /// Whoever answers next is a new peer, of which the paths' history says nothing.
  void forget_history();

  /// Best first, and introductions last.
  [[nodiscard]] auto begin() { return paths_.begin(); }
  [[nodiscard]] auto end() { return paths_.end(); }
  [[nodiscard]] auto begin() const { return paths_.begin(); }
  [[nodiscard]] auto end() const { return paths_.end(); }
  [[nodiscard]] Path& of(const Link& link);

  /// Whether the peer's host has refused a path since `since`, and no other is worth waiting for.
  [[nodiscard]] bool is_refused(Clock::time_point since) const;
  /// Why no path serves, or none of `method`'s.
  [[nodiscard]] std::string explain(const OpenMethod* method = nullptr) const;

 private:
  /// The path of `route`, which is in `paths_` after this.
  std::list<Path>::iterator find_or_add(OpenMethod& method, method::Route route);
  void shelve_unplanned();

  std::list<Path> paths_;    ///< Those that are planned, or still have a link.
  std::list<Path> shelved_;  ///< Those that a later plan may list again, as when a port returns. Oldest first.
  std::vector<method::RuledOut> ruled_out_;
};

}  // namespace bmi::core
