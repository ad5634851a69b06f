// Comparing the namespace's history with what the servers remember of it. Servers do not call each other, so
// clients carry the word between them.
#pragma once

#include <protocol/messages.hpp>

#include "call.hpp"

namespace pfs::client {

class Connection;

class HistoryCheck {
 public:
  /// Asks each of `servers` what it remembers. The other calls concern those that answer.
  HistoryCheck(Connection& connection, std::span<const std::size_t> servers, Call::Need need);
  /// As above, for all servers.
  HistoryCheck(Connection& connection, Call::Need need);

  /// The error of the first server that did not answer.
  [[nodiscard]] Result<void> all_answered() const;
  /// Fails with Errc::stale if the namespace lacks any of it.
  Result<void> verify();
  /// As verify(), with `also` besides. Then the servers remember the present position alone, which is returned.
  Result<protocol::Position> advance(protocol::Position also = {});
  /// As verify(), for a keeper that has just started. If no server remembers anything, as after a migration, this
  /// gives them something to remember.
  Result<void> verify_start();
  /// As advance(), but the namespace takes on what it lacks.
  Result<void> accept();

 private:
  Result<protocol::Position> confirm(protocol::Confirm::Purpose purpose, protocol::Position also);
  void tell_servers(protocol::Position reached);

  Connection& connection_;
  Call::Need need_;
  protocol::Confirm::Source source_ = protocol::Confirm::Source::some;
  std::vector<std::pair<std::size_t, std::vector<protocol::Position>>> memories_;
  std::optional<Error> silence_;
};

/// Tells the servers that must know of `edit`, which the namespace held by `position`. A namespace from before a file
/// was named, or renamed, would have its objects removed.
void report_edit(Connection& connection, const protocol::Edit& edit, protocol::Position position) noexcept;

/// Awaits a discard that has been sent. If the server doubts the namespace, this has the keeper vouch for it.
Result<void> finish_discard(Connection& connection, CallPtr call, protocol::Discard request);

}  // namespace pfs::client
