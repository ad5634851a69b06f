// Copies a namespace of format 1 into the present records.
#pragma once

#include <server/identity.hpp>
#include <server/metadata/store.hpp>

namespace pfs::server {

/// Reads the namespace in `folder`, and fills `draft`, which is empty and runs no transaction twice. Its memory does
/// not grow with the namespace. A file that had no layout gets `strip_bytes`. True if it has met damage, and so
/// has left bytes behind.
Result<bool> convert_namespace(const std::string& folder, const Identity& keeper, std::uint32_t strip_bytes,
                               Store& draft);

}  // namespace pfs::server
