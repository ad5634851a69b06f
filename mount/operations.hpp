// The table that libfuse calls through.
#pragma once

#include "mount.hpp"

namespace pfs::mount {

/// The session's user data is to be the address of a std::optional<Mount>, which is set before the first request.
[[nodiscard]] fuse_lowlevel_ops operations();

}  // namespace pfs::mount
