#include "status.hpp"

#include <algorithm>

namespace pfs::mount {
namespace {

/// In the order of Kind.
constexpr auto type_bits = std::to_array<mode_t>({S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK});
/// stdio, cp and cat size their buffers by it.
constexpr blksize_t preferred_bytes = 1 << 20;
constexpr std::uint64_t counted_block_bytes = 512;

timespec to_timespec(Time time) { return {time.seconds, time.nanoseconds}; }

}  // namespace

mode_t type_bits_of(Kind kind) { return type_bits.at(static_cast<std::size_t>(kind)); }

std::optional<Kind> kind_in(mode_t mode) {
  const auto* const found = std::ranges::find(type_bits, mode & S_IFMT);
  return found != type_bits.end() ? std::optional(static_cast<Kind>(found - type_bits.begin())) : std::nullopt;
}

struct stat to_stat(const Status& status) {
  struct stat made{};
  made.st_ino = static_cast<ino_t>(status.id);
  made.st_mode = type_bits_of(status.kind) | (status.kind == Kind::link ? 0777U : status.attributes.mode);
  made.st_nlink = status.links;
  made.st_uid = status.attributes.user;
  made.st_gid = status.attributes.group;
  made.st_rdev = status.device_number;
  made.st_size = static_cast<off_t>(status.size);
  made.st_blksize = preferred_bytes;
  made.st_blocks = static_cast<blkcnt_t>((status.stored_bytes + counted_block_bytes - 1) / counted_block_bytes);
  made.st_atim = to_timespec(status.attributes.accessed);
  made.st_mtim = to_timespec(status.attributes.modified);
  made.st_ctim = to_timespec(status.changed);
  return made;
}

double seconds_left(Instant asked) {
  return std::max(std::chrono::duration<double>(asked + cache_time - Clock::now()).count(), 0.0);
}

fuse_entry_param to_entry_param(const Entry& entry, Instant asked, bool may_keep_name) {
  const double seconds = seconds_left(asked);
  return {static_cast<fuse_ino_t>(entry.id), 0, to_stat(status_of(entry)), seconds, may_keep_name ? seconds : 0};
}

}  // namespace pfs::mount
