// One request that changes the namespace, from its start until servers have heard of its commit.
#pragma once

#include "connection.hpp"

namespace pfs::client {

class PendingChange {
 public:
  /// `request` gets its list of changes that were given up, and is otherwise left as it is.
  static Result<PendingChange> start(Connection& connection, protocol::Change& request);
  PendingChange(PendingChange&& other) noexcept = default;
  PendingChange& operator=(PendingChange&& other) = delete;
  /// Without a reply, it has the session's next change make sure that this one does not come after it.
  ~PendingChange();

  [[nodiscard]] const CallPtr& call() const { return call_; }
  /// Once only. The reply has a value for each edit that should give one.
  Result<protocol::Change::Reply> finish();

 private:
  explicit PendingChange(Connection& connection) : connection_(&connection) {}
  void tell_witnesses(protocol::Position position);

  Connection* connection_;
  CallPtr call_;
  std::vector<protocol::Serial> given_up_;
  std::vector<bool> gives_value_;
  bool needs_witness_ = false;
};

/// What came of a single edit, if the keeper has answered.
struct Edited {
  Errc outcome = Errc::ok;
  std::uint64_t value = 0;
};

Result<PendingChange> start_edit(Connection& connection, protocol::Edit edit);
Result<Edited> finish_edit(PendingChange& pending);
/// Makes `edit`, and gives its value. Any error names `subject`, which is a path.
Result<std::uint64_t> make_edit(Connection& connection, protocol::Edit edit, std::string_view subject);

/// The error does not name the link.
Result<protocol::Action> make_link_action(std::string_view target, const Attributes& attributes, IfTaken if_taken);

}  // namespace pfs::client
