// Reading a range of a sealed object.
#pragma once

#include <functional>
#include <server/data/disk.hpp>

namespace pfs::server {

/// Whether it lies within its object, and is neither empty nor longer than `max_blocks` allow.
[[nodiscard]] bool is_readable(const protocol::ObjectRange& range, std::uint64_t max_blocks);

/// Its slots lie at the front of `room`, which holds a chunk of them. They are not checked.
Result<protocol::Read::Reply> read_range(File& object, const protocol::ObjectRange& range, Bytes room);

/// Whether it is long, and cuts no block, and `room` has the slack that read_pages() needs.
[[nodiscard]] bool suits_direct_read(const protocol::ObjectRange& range, ConstBytes room);
/// As read_range(), for a file with Caching::direct. The slots lie anywhere in `room`.
Result<protocol::Read::Reply> read_pages(File& object, const protocol::ObjectRange& range, Bytes room);

/// Checks each block, and gives its part of the range to `use`.
Result<void> check_range(File& object, const protocol::ObjectRange& range, const std::function<void(ConstBytes)>& use);

}  // namespace pfs::server
