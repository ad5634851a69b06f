#include "local_parts.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <unistd.h>

#include <base/pages.hpp>

#include "local_io.hpp"

namespace pfs::cp {
namespace {

/// Each write is this long. Every disk's blocks and every host's pages divide it.
constexpr std::size_t lot_bytes = std::size_t{2} << 20U;
/// A page costs nearly twice as much through a mapping.
constexpr std::size_t least_mapping_threads = 4;

/// Where one thread's lots go. Each starts at a multiple of `lot_bytes`.
struct Lots {
  std::function<Result<Bytes>(std::uint64_t offset)> open;
  std::function<Result<void>(std::uint64_t offset, Bytes lot)> close;
};

Result<void> copy_part(Reader& part, const Lots& lots, const Step& progress) {
  Bytes lot;
  while (true) {
    auto piece = part.next();
    TRY(piece);
    if (piece->size == 0) return {};
    for (std::uint64_t done = 0; done < piece->size;) {
      const std::size_t within = (piece->offset + done) % lot_bytes;
      const std::uint64_t start = piece->offset + done - within;
      if (within == 0) {
        const auto opened = lots.open(start);
        TRY(opened);
        lot = *opened;
      }
      const Bytes place = lot.subspan(within, std::min<std::uint64_t>(lot_bytes - within, piece->size - done));
      if (piece->data.empty()) {
        std::ranges::fill(place, std::byte{});
      } else {
        std::memcpy(place.data(), &piece->data[done], place.size());
      }
      done += place.size();
      if (within + place.size() == lot_bytes) TRY(lots.close(start, lot));
    }
    TRY(progress(piece->size));
  }
}

Result<void> write_directly(const PartsTarget& target, Reader& part, const Step& progress) {
  const auto buffer = base::Pages::map(lot_bytes);
  if (!buffer) return out_of_memory();
  const auto write = [&](std::uint64_t offset, ConstBytes lot) -> Result<void> {
    for (std::size_t done = 0; done < lot.size();) {
      const ssize_t count = pwrite(target.file, &lot[done], lot.size() - done, static_cast<off_t>(offset + done));
      if (count < 0) return local_error("write", target.shown);
      done += static_cast<std::size_t>(count);
    }
    return {};
  };
  return copy_part(part, {[&](std::uint64_t /*offset*/) { return Result<Bytes>(buffer->bytes()); }, write}, progress);
}

struct Unmap {
  void operator()(void* lot) const noexcept { munmap(lot, lot_bytes); }
};

// The pages are taken before they are touched, so that a full file system gives an error, and not SIGBUS.
Result<void> write_mapped(const PartsTarget& target, Reader& part, const Step& progress) {
  std::unique_ptr<void, Unmap> mapping;
  const auto map = [&](std::uint64_t offset) -> Result<Bytes> {
    void* const lot = mmap(nullptr, lot_bytes, PROT_WRITE, MAP_SHARED, target.file, static_cast<off_t>(offset));
    if (lot == MAP_FAILED) return local_error("write", target.shown);
    mapping.reset(lot);
    if (madvise(lot, lot_bytes, MADV_POPULATE_WRITE) == 0) return Bytes(static_cast<std::byte*>(lot), lot_bytes);
    if (errno == EFAULT) errno = ENOSPC;
    return local_error("write", target.shown);
  };
  return copy_part(part, {map, [](std::uint64_t /*offset*/, Bytes /*lot*/) { return Result<void>(); }}, progress);
}

}  // namespace

Result<std::uint64_t> write_in_parts(const PartsTarget& target, Reader& source, std::size_t threads,
                                     const Step& progress) {
  const std::uint64_t bytes = source.entry().size / lot_bytes * lot_bytes;
  const std::uint32_t type = target.file_system.type();
  // Linux has had that advice since 5.14.
  const bool is_mapped =
      type == TMPFS_MAGIC && threads >= least_mapping_threads && madvise(nullptr, 0, MADV_POPULATE_WRITE) == 0;
  const bool is_direct = (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC) && threads > 1;
  if (!is_mapped && !is_direct) return 0;
  if (is_mapped && ftruncate(target.file, static_cast<off_t>(bytes)) != 0) return local_error("write", target.shown);
  // Direct writes that extend a file would take turns.
  if (is_direct &&
      (fallocate(target.file, 0, 0, static_cast<off_t>(bytes)) != 0 || fcntl(target.file, F_SETFL, O_DIRECT) != 0)) {
    return is_refusal() ? Result<std::uint64_t>(0) : local_error("write", target.shown);
  }
  source.select(0, bytes);
  TRY(source.read_in_parts(
      [&](Reader& part) { return (is_mapped ? write_mapped : write_directly)(target, part, progress); }));
  if (fcntl(target.file, F_SETFL, 0) != 0) return local_error("write", target.shown);
  return bytes;
}

}  // namespace pfs::cp
