#include <sys/mman.h>
#include <unistd.h>

#include <base/fail.hpp>
#include <base/pages.hpp>
#include <base/text.hpp>
#include <memory>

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

void discard_pages(bmi::Bytes block) {
  const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* start = block.data();
  std::size_t size = block.size();
  if (std::align(page_bytes, page_bytes, start, size) != nullptr)
    madvise(start, size - size % page_bytes, MADV_DONTNEED);
}

void give_back(std::vector<std::byte>& buffer) {
  if (!buffer.empty()) return;
  discard_pages({buffer.data(), buffer.capacity()});
  buffer = std::vector<std::byte>();
}

}  // namespace base
