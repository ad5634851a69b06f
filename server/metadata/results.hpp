// The replies to recent changes, so that a repeated request does nothing new.
#pragma once

#include <protocol/envelope.hpp>
#include <server/metadata/records.hpp>

namespace pfs::server {

/// How long results stay. On a full disk, those of many small removals would take more room than they free.
enum class Retention : bool { whole_lifetime, newest_only };

/// Within one transaction.
class Results {
 public:
  Results(Records& records, Time now, Retention retention)
      : records_(records), now_(static_cast<std::uint64_t>(now.seconds)), retention_(retention) {}

  /// Nothing means that the change has not been made. If that cannot be known, this fails.
  Result<std::optional<protocol::Change::Reply>> find(protocol::RequestId request, bool is_repeat);
  /// Also forgets a few old ones, so that the tables shrink faster than they grow.
  void keep(protocol::RequestId request, const protocol::Change::Reply& reply);
  /// If the change has not been made, it never will be.
  void cancel(protocol::RequestId request);

 private:
  void expire();

  Records& records_;
  std::uint64_t now_;
  Retention retention_;
};

}  // namespace pfs::server
