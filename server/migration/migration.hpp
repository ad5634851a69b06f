// Brings a data folder of stored format 1 up to date. No code outside this folder knows that format.
#pragma once

#include <server/backing.hpp>

namespace pfs::server {

/// Does nothing to a folder that is blank, up to date, or not the server's own. `backing` holds the folder of `self`.
/// A failure or a crash at any step loses nothing, and the next call starts again. It asks no other server, and leaves
/// what needs one to the Finisher.
Result<void> migrate(const Config& config, const ServerConfig& self, Backing& backing);

}  // namespace pfs::server
