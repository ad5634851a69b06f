#include "direct_file.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include <base/pages.hpp>
#include <protocol/fail.hpp>

namespace pfs::server {
namespace {

/// Each allocation waits for the writes in flight, so there are few. They lead to 4, 16 and 64 MiB of blocks.
constexpr std::uint64_t first_allocation_bytes = 64 * protocol::slot_bytes;
constexpr std::uint64_t largest_allocation_bytes = 12 * first_allocation_bytes;
/// What is allocated ahead may never be used, and must not be what fills the disk.
constexpr std::uint64_t free_bytes_per_allocated_byte = 64;

constexpr std::uint64_t page_start(std::uint64_t offset) { return offset / direct_page_bytes * direct_page_bytes; }
constexpr std::uint64_t page_end(std::uint64_t offset) { return page_start(offset + direct_page_bytes - 1); }

}  // namespace

bool DirectFile::stop_being_direct() const { return fcntl(descriptor(), F_SETFL, 0) == 0; }

// ---- Writing ----

std::unique_ptr<DirectFile::Page> DirectFile::add_to_page(std::uint64_t offset, ConstBytes data) {
  if (data.empty()) return nullptr;
  WaitingPage& waiting = waiting_[page_start(offset)];
  std::ranges::copy(data, &waiting.page->bytes.at(offset % direct_page_bytes));
  waiting.filled_bytes += data.size();
  if (waiting.filled_bytes < direct_page_bytes) return nullptr;
  return std::move(waiting_.extract(page_start(offset)).mapped().page);
}

bool DirectFile::allocate(std::uint64_t end) {
  if (end <= allocated_bytes_) return true;
  const std::uint64_t step = std::clamp(3 * allocated_bytes_, first_allocation_bytes, largest_allocation_bytes);
  struct statvfs space{};
  may_allocate_ = may_allocate_ && end <= allocated_bytes_ + step && fstatvfs(folder_, &space) == 0 &&
                  space.f_bavail * space.f_frsize >= step * free_bytes_per_allocated_byte;
  if (!may_allocate_) return false;
  if (fallocate(descriptor(), 0, static_cast<off_t>(allocated_bytes_), static_cast<off_t>(step)) != 0) {
    // It keeps what it got before it met a quota, say, and other objects need that.
    std::ignore = ftruncate(descriptor(), static_cast<off_t>(end_));
    may_allocate_ = false;
    return false;
  }
  allocated_bytes_ += step;
  return true;
}

Result<void> DirectFile::write_pages(std::uint64_t offset, std::array<ConstBytes, 3> runs) {
  std::array<iovec, 3> list{};
  std::ranges::transform(runs, list.begin(),
                         [](ConstBytes run) { return iovec{const_cast<std::byte*>(run.data()), run.size()}; });
  const ssize_t count = pwritev(descriptor(), list.data(), list.size(), static_cast<off_t>(offset));
  if (count < 0 && errno != EINVAL) return fail_errno(errno, "cannot write {}", path());
  // A disk with larger blocks refuses our pages, and one that fills up takes some of them. An ordinary write of the
  // rest either succeeds or finds the cause.
  auto written = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  for (const ConstBytes run : runs) {
    const std::size_t done = std::min(written, run.size());
    if (done < run.size()) {
      if (!stop_being_direct()) return fail_errno(errno, "cannot write {}", path());
      TRY(LocalFile::write(offset + done, run.subspan(done)));
    }
    written -= done;
    offset += run.size();
  }
  return {};
}

Result<void> DirectFile::write_overlapped(std::uint64_t offset, ConstBytes data,
                                          const std::function<void()>& on_started) {
  if (waiting_.size() + 2 > max_waiting_pages) return Error{Errc::limit, "too many writes are out of order"};
  const std::uint64_t end = offset + data.size();
  const ConstBytes head = data.first(std::min(page_end(offset), end) - offset);
  ConstBytes middle = data.subspan(head.size(), page_start(data.size() - head.size()));
  const ConstBytes tail = data.subspan(head.size() + middle.size());
  const std::unique_ptr<Page> first = add_to_page(offset, head);
  const std::unique_ptr<Page> last = add_to_page(end - tail.size(), tail);
  end_ = std::max(end_, end);
  // Writes that extend a file take turns in the kernel anyway.
  if (allocate(end) && on_started) on_started();

  base::Pages aligned;
  if (!middle.empty() && reinterpret_cast<std::uintptr_t>(middle.data()) % direct_page_bytes != 0) {
    auto mapped = base::Pages::map(middle.size());
    if (!mapped) return out_of_memory();
    aligned = *std::move(mapped);
    std::ranges::copy(middle, aligned.bytes().begin());
    middle = aligned.bytes().first(middle.size());
  }
  const auto bytes_of = [](const std::unique_ptr<Page>& page) { return page ? ConstBytes(page->bytes) : ConstBytes(); };
  return write_pages(first ? page_start(offset) : page_end(offset), {bytes_of(first), middle, bytes_of(last)});
}

// The cut comes first, since a cut amid a page that has been written would read that page back.
Result<void> DirectFile::sync() {
  if (!stop_being_direct() || ftruncate(descriptor(), static_cast<off_t>(end_)) != 0) {
    return fail_errno(errno, "cannot write {}", path());
  }
  for (const auto& [offset, waiting] : std::exchange(waiting_, {})) {
    TRY(LocalFile::write(
        offset, ConstBytes(waiting.page->bytes).first(std::min<std::uint64_t>(direct_page_bytes, end_ - offset))));
  }
  return LocalFile::sync();
}

// ---- Reading ----

// An ordinary read finds the cause of any failure, or has none.
Result<void> DirectFile::read(std::uint64_t offset, Bytes room) {
  const ssize_t count = pread(descriptor(), room.data(), page_end(room.size()), static_cast<off_t>(offset));
  if (std::cmp_greater_equal(count, room.size())) return {};
  if (!stop_being_direct()) return fail_errno(errno, "cannot read {}", path());
  return LocalFile::read(offset, room);
}

}  // namespace pfs::server
