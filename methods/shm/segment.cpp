#include "shm/segment.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <base/fail.hpp>

namespace bmi::shm {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

void Unmap::operator()(Rings* rings) const { munmap(rings, sizeof *rings); }

Result<base::Descriptor> create_segment_file() {
  auto file = base::private_descriptor(memfd_create("bmi-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), sizeof(Rings)) != 0 || fcntl(file.get(), F_ADD_SEALS, size_seals) != 0) {
    return base::fail_errno(errno, "cannot make shared memory");
  }
  return file;
}

Result<Segment> map_segment(int file) {
  struct stat status{};
  struct statfs kind{};
  const int seals = fcntl(file, F_GET_SEALS);
  if (seals < 0 || (seals & size_seals) != size_seals || fstat(file, &status) != 0 || status.st_size != sizeof(Rings) ||
      fstatfs(file, &kind) != 0 || kind.f_type != TMPFS_MAGIC) {
    return Error{Errc::protocol, "the other end passed memory that is not a sealed segment"};
  }
  void* const start = mmap(nullptr, sizeof(Rings), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) return base::fail_errno(errno, "cannot map shared memory");
  madvise(start, sizeof(Rings), MADV_DONTFORK);
  return Segment(static_cast<Rings*>(start));
}

}  // namespace bmi::shm
