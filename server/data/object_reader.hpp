// Reading a range of a sealed object.
#pragma once

#include <server/data/disk.hpp>

namespace pfs::server {

/// Whether it lies within its object, and is neither empty nor longer than `max_blocks` allow.
[[nodiscard]] bool is_readable(const protocol::ObjectRange& range, std::uint64_t max_blocks);

/// Its slots lie at the front of `room`, which holds a chunk of them. They are not checked.
Result<protocol::Read::Reply> read_range(File& object, const protocol::ObjectRange& range, Bytes room);

/// Checks each block, and hashes the range.
Result<protocol::Hash> hash_range(File& object, const protocol::ObjectRange& range);

}  // namespace pfs::server
