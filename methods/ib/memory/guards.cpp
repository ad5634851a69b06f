#include "ib/memory/guards.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <array>
#include <span>

namespace bmi::ib {

bool try_install_guard(Range page) {
  constexpr int guard_install = 102;  // MADV_GUARD_INSTALL, which headers before Linux 6.13 lack.
  void* const start = reinterpret_cast<void*>(page.begin);
  // After mlockall() a new page is locked and takes no guard, though other memory may.
  munlock(start, page.size());
  return madvise(start, page.size(), guard_install) == 0;
}

std::uint64_t count_page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::uint64_t>(usage.ru_minflt + usage.ru_majflt);
}

bool are_present(Range pages) {
  std::array<unsigned char, 1024> states{};
  while (!pages.empty()) {
    const std::size_t count = std::min(pages.size() / page_bytes(), states.size());
    if (mincore(reinterpret_cast<void*>(pages.begin), count * page_bytes(), states.data()) != 0) return false;
    const auto is_present = [](unsigned char state) { return (state & 1U) != 0; };
    if (!std::ranges::all_of(std::span(states).first(count), is_present)) return false;
    pages.begin += count * page_bytes();
  }
  return true;
}

}  // namespace bmi::ib
