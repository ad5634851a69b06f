#include "local_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <protocol/fail.hpp>

namespace pfs::server {

Result<void> LocalFile::write(std::uint64_t offset, ConstBytes data) {
  for (std::size_t done = 0; done < data.size();) {
    const ssize_t count = pwrite(file_.get(), &data[done], data.size() - done, static_cast<off_t>(offset + done));
    if (count < 0) return fail_errno(errno, "cannot write {}", path_);
    done += static_cast<std::size_t>(count);
  }
  return {};
}

Result<void> LocalFile::read(std::uint64_t offset, Bytes room) {
  for (std::size_t done = 0; done < room.size();) {
    const ssize_t count = pread(file_.get(), &room[done], room.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EIO) return fail(Errc::damaged, "cannot read {}: Input/output error", path_);
    if (count < 0) return fail_errno(errno, "cannot read {}", path_);
    if (count == 0) return fail(Errc::damaged, "{} ends early", path_);
    done += static_cast<std::size_t>(count);
  }
  return {};
}

Result<std::uint64_t> LocalFile::size() {
  struct stat status{};
  if (fstat(file_.get(), &status) != 0) return fail_errno(errno, "cannot examine {}", path_);
  return static_cast<std::uint64_t>(status.st_size);
}

void LocalFile::start_writeback() {
  if (sync_) (void)sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
}

Result<void> LocalFile::sync() {
  if (sync_ && fsync(file_.get()) != 0) return fail_errno(errno, "cannot sync {}", path_);
  return {};
}

}  // namespace pfs::server
