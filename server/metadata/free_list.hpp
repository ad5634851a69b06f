// A check of the list of free pages in an LMDB file. LMDB trusts that list: given a damaged one, the next write
// overruns the heap or overwrites pages that are in use.
#pragma once

#include <server/metadata/lmdb_pages.hpp>

namespace pfs::server::lmdb {

/// An error's message is a clause about the list, such as "page 7 is listed twice, or is in use".
///
/// It reads only the list's own pages. So it misses damage that leaves the list well formed, but with a page of
/// another table in it.
[[nodiscard]] Result<void> check_free_list(const Pages& pages);

/// Checks the list likewise, and gives the pages on it, in order.
[[nodiscard]] Result<std::vector<Word>> list_free_pages(const Pages& pages);

}  // namespace pfs::server::lmdb
