// The keeper's answers that only read the namespace, and concern no lease.
#pragma once

#include <server/metadata/round.hpp>

namespace pfs::server {

Result<protocol::Look::Reply> query(Round& round, const protocol::Look& request);
Result<protocol::List::Reply> query(Round& round, const protocol::List& request);
Result<protocol::Map::Reply> query(Round& round, const protocol::Map& request);
Result<protocol::Peek::Reply> query(Round& round, const protocol::Peek& request);
Result<protocol::GetExtendedAttributes::Reply> query(Round& round, const protocol::GetExtendedAttributes& request);
Result<protocol::FindLock::Reply> query(Round& round, const protocol::FindLock& request);
Result<protocol::Audit::Reply> query(Round& round, const protocol::Audit& request);
/// Its counts.
Result<protocol::Summary::Reply> query(Round& round, const protocol::Summary& request);

}  // namespace pfs::server
