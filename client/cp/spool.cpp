#include "spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <base/environment.hpp>
#include <cstdlib>
#include <protocol/fail.hpp>

namespace pfs::cp {
namespace {

constexpr std::size_t most_unspilled_bytes = std::size_t{1} << 20U;
constexpr std::size_t spool_read_bytes = std::size_t{64} << 10U;

base::Descriptor make_temporary_file() {
  const std::string_view folder = base::environment_variable("TMPDIR");
  std::string path = fmt::format("{}/pfs-cp.XXXXXX", folder.empty() ? "/tmp" : folder);
  base::Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file) unlink(path.c_str());
  return file;
}

}  // namespace

void SpooledBytes::append(std::string_view bytes) {
  tail_ += bytes;
  if (can_spill_ && tail_.size() >= most_unspilled_bytes) spill();
}

void SpooledBytes::spill() {
  if (!file_) file_ = make_temporary_file();
  can_spill_ = file_ && write(file_.get(), tail_.data(), tail_.size()) == std::ssize(tail_);
  if (!can_spill_) return;
  spilled_bytes_ += tail_.size();
  tail_.clear();
}

Result<void> SpooledBytes::read_some(std::uint64_t offset, std::string& out) const {
  if (offset >= spilled_bytes_) {
    out.append(tail_, offset - spilled_bytes_, spool_read_bytes);
    return {};
  }
  const std::size_t start = out.size();
  const std::size_t count = std::min<std::uint64_t>(spool_read_bytes, spilled_bytes_ - offset);
  out.resize(start + count);
  errno = EIO;  // What a short read means.
  if (pread(file_.get(), &out[start], count, static_cast<off_t>(offset)) == static_cast<ssize_t>(count)) return {};
  return fail_errno(errno, "cannot read a list of names back from its temporary file");
}

}  // namespace pfs::cp
