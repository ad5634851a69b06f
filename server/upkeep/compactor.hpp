// Rewriting the parts of a file that are fragmented, mostly dead or in the namespace, as any client could.
#pragma once

#include <client/src/connection.hpp>

namespace pfs::server {

/// Compacts the files that the keeper hands out, until it has none. A file that fails is left for a later try.
Result<void> compact_files(client::Connection& connection);

}  // namespace pfs::server
