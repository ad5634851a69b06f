#include <sys/mman.h>

#include <base/fail.hpp>
#include <base/pages.hpp>
#include <base/text.hpp>

namespace base {

bmi::Result<Pages> Pages::map(std::size_t size) {
  Pages pages;
  if (size == 0) return pages;
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return fail_errno(errno, "cannot allocate {}", format_size(size));
  pages.bytes_ = {static_cast<std::byte*>(start), size};
  return pages;
}

Pages::~Pages() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace base
