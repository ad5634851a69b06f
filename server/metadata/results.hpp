// The replies to recent changes, so that a repeated request does nothing new.
#pragma once

#include <protocol/envelope.hpp>
#include <server/metadata/records.hpp>

namespace pfs::server {

/// Nothing means that the change has not been made. If that cannot be known, this fails.
Result<std::optional<protocol::Change::Reply>> find_result(Records& records, protocol::RequestId request,
                                                           bool is_repeat);

/// How long results stay. On a full disk, those of many small removals would take more room than they free.
enum class Retention : bool { whole_lifetime, newest_only };

/// Also forgets a few old ones, so that the tables shrink faster than they grow.
void keep_result(Records& records, protocol::RequestId request, const protocol::Change::Reply& reply,
                 Retention retention);

}  // namespace pfs::server
