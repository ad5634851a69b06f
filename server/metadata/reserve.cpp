#include "reserve.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <base/descriptor.hpp>

namespace pfs::server {
namespace {

constexpr std::uint64_t slice_bytes = std::uint64_t{256} << 10U;

}  // namespace

Reserve::Reserve(const std::string& folder) : folder_(folder), path_(folder + "/reserve") {
  struct stat status{};
  // A copy of the folder may have made the file sparse.
  if (stat(path_.c_str(), &status) == 0 && status.st_blocks * S_BLKSIZE >= status.st_size) {
    held_bytes_ = static_cast<std::uint64_t>(status.st_size);
  }
}

std::uint64_t Reserve::available_bytes() const {
  struct statvfs status{};
  // A file system with no limit, such as ramfs, gives no size.
  if (statvfs(folder_.c_str(), &status) != 0 || status.f_blocks == 0) return UINT64_MAX / 2;
  return status.f_bavail * status.f_frsize;
}

void Reserve::refill() {
  if (is_whole()) return;
  const std::uint64_t wanted = std::min(whole_bytes, held_bytes_ + available_bytes() / slice_bytes * slice_bytes);
  if (wanted == held_bytes_) return;
  const base::Descriptor file(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (file && posix_fallocate(file.get(), 0, static_cast<off_t>(wanted)) == 0) held_bytes_ = wanted;
}

bool Reserve::release_slice() {
  if (held_bytes_ == 0) return false;
  held_bytes_ -= std::min(held_bytes_, slice_bytes);
  return truncate(path_.c_str(), static_cast<off_t>(held_bytes_)) == 0;
}

}  // namespace pfs::server
