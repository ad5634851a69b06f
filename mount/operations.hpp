// The table that libfuse calls through.
#pragma once

#include "mount.hpp"

namespace pfs::mount {

/// The session's user data is to be the address of a std::optional<Mount>, which is set before the first request.
[[nodiscard]] fuse_lowlevel_ops operations();

/// Call it between the mount and the first request. Without it the kernel sends one lookup at a time for a directory,
/// and the programs that wait their turn cannot be killed.
Result<void> allow_parallel_lookups(fuse_session& session);

}  // namespace pfs::mount
