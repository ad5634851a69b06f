// Between the file system's types and the kernel's.
#pragma once

#include <fuse_lowlevel.h>

#include "inode_cache.hpp"

namespace pfs::mount {

[[nodiscard]] mode_t type_bits_of(Kind kind);
[[nodiscard]] std::optional<Kind> kind_in(mode_t mode);
[[nodiscard]] struct stat to_stat(const Status& status);
/// What is left of cache_time, in seconds.
[[nodiscard]] double seconds_left(Instant asked);
[[nodiscard]] fuse_entry_param to_entry_param(const Entry& entry, Instant asked, bool may_keep_name);

}  // namespace pfs::mount
