// The replies to recent changes, so that a repeated request does nothing new.
#pragma once

#include <protocol/envelope.hpp>
#include <server/metadata/records.hpp>

namespace pfs::server {

Result<std::optional<protocol::Change::Reply>> find_result(Records& records, protocol::RequestId request);
/// Also forgets a few old ones, so that the tables shrink faster than they grow.
void keep_result(Records& records, protocol::RequestId request, const protocol::Change::Reply& reply);

}  // namespace pfs::server
