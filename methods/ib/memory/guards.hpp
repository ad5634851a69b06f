// Evidence that memory has not lost its pages to MADV_GUARD_INSTALL, which userfaultfd does not report.
//
// After MADV_GUARD_REMOVE, such a page is either still absent, or a page fault has replaced it. So if
// all pages are present, and the process has had no page fault since it pinned them, they are the same.
// That also suspects memory that is intact, but nothing sharper is both cheap and open to every user:
//
//   - /proc/self/pagemap shows the new page just like the old, unless the reader has CAP_SYS_ADMIN.
//   - Any write clears userfaultfd's write-protect bit, and at the cost of a fault for each page.
//   - The flag "gu" in /proc/self/smaps needs Linux 6.19, and reading it walks every page table.
//   - mlock() keeps guards out, but makes the caller's MADV_DONTNEED fail too.
//
// A fault counts against the process that causes it. So this misses a page that another process is the
// first to touch, as a debugger can, until this process next has a fault of its own.
#pragma once

#include <cstdint>

#include "ib/memory/ranges.hpp"

namespace bmi::ib {

/// Whether the kernel accepts a guard on `page`, which it leaves there.
[[nodiscard]] bool try_install_guard(Range page);

/// Of all threads, living or ended, in their own code and in system calls.
[[nodiscard]] std::uint64_t count_page_faults();

[[nodiscard]] bool are_present(Range pages);

}  // namespace bmi::ib
