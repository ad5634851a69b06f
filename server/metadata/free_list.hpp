// A check of the list of free pages in an LMDB file. LMDB trusts that list: given a damaged one, the next write
// overruns the heap or overwrites pages that are in use.
#pragma once

#include <cstddef>
#include <pfs/result.hpp>

namespace pfs::server {

/// Checks the list of the newest commit in the file that LMDB has open as `descriptor`. No write may be under way.
/// An error's message is a clause about the list, such as "page 7 is listed twice, or is in use".
///
/// It reads only the list's own pages. So it misses damage that leaves the list well formed, but with a page of
/// another table in it.
[[nodiscard]] Result<void> check_free_list(int descriptor, std::size_t page_bytes);

}  // namespace pfs::server
