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

bmi::Result<Pages> Pages::map_huge(std::size_t size) {
  // Where base pages are larger than 4 KiB, so are huge ones, and the kernel uses those that happen to fit.
  constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;
  if (size < huge_page_bytes) return map(size);
  const std::size_t mapped_bytes = (size + page_bytes() - 1) / page_bytes() * page_bytes();
  auto padded = map(mapped_bytes + huge_page_bytes);
  if (!padded) return map(size);

  const bmi::Bytes all = padded->release();
  const bmi::Bytes before = all.first(-reinterpret_cast<std::uintptr_t>(all.data()) % huge_page_bytes);
  const bmi::Bytes after = all.subspan(before.size() + mapped_bytes);
  if (!before.empty()) munmap(before.data(), before.size());
  munmap(after.data(), after.size());
  Pages pages;
  pages.bytes_ = all.subspan(before.size(), size);
  madvise(pages.bytes_.data(), size, MADV_HUGEPAGE);  // If the kernel has none, small pages do.
  return pages;
}

Pages::~Pages() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace base
