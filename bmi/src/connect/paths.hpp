// The ways that may lead to one peer, and how each has fared.
#pragma once

#include <list>

#include "link/link.hpp"

namespace bmi::core {

struct Path {
  OpenMethod* method = nullptr;
  method::Route route;
  Link* link = nullptr;  ///< In its handshake, or up.
  bool planned = true;   ///< The last plan lists it.
  bool proven = false;   ///< It has reached this very peer.
  bool refused = false;  ///< The last attempt was answered, with a refusal.
  unsigned failures = 0;
  Clock::time_point failed_at;
  std::optional<Error> error;  ///< Of the last attempt.

  [[nodiscard]] bool is_dialling() const;
  /// When it may be dialled again. A peer with no link at all is worth more frequent attempts.
  [[nodiscard]] Clock::time_point retry_at(bool peer_is_up) const;
};

class Paths {
 public:
  /// Asks each method how it would reach `addresses`. Paths that remain keep their history.
  void plan(Methods& methods, std::span<const Address> addresses);
  void set_only(OpenMethod& method, method::Route route) { paths_.push_back({&method, std::move(route)}); }

  /// Best first, and introductions last.
  [[nodiscard]] auto begin() { return paths_.begin(); }
  [[nodiscard]] auto end() { return paths_.end(); }
  [[nodiscard]] auto begin() const { return paths_.begin(); }
  [[nodiscard]] auto end() const { return paths_.end(); }
  [[nodiscard]] Path& of(const Link& link) { return *std::ranges::find(paths_, &link, &Path::link); }

  /// Why no path serves, or none of `method`'s.
  [[nodiscard]] std::string explain(const OpenMethod* method = nullptr) const;

 private:
  std::list<Path> paths_;
  std::vector<method::RuledOut> ruled_out_;
};

}  // namespace bmi::core
