#include "file_system.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <array>

#include "access.hpp"
#include "local_io.hpp"

namespace pfs::cp {
namespace {

constexpr std::uint32_t lustre_magic = 0x0BD00BD0;
constexpr std::int64_t second_ns = 1'000'000'000;
/// As on SMB, file systems that count microseconds or milliseconds, exFAT, Lustre and FAT.
constexpr std::array<std::int64_t, 6> time_steps_ns{100, 1000, 1'000'000, 10'000'000, second_ns, 2 * second_ns};

/// The finest step that would turn `wanted` into `stored`. Most file systems round down, and some servers up.
std::optional<std::int64_t> step_between(Time wanted, Time stored) {
  std::int64_t seconds = 0;
  if (__builtin_sub_overflow(wanted.seconds, stored.seconds, &seconds) || seconds < -2 || seconds > 2) return {};
  const std::int64_t distance_ns = std::abs(seconds * second_ns + wanted.nanoseconds - stored.nanoseconds);
  const std::int64_t past_even_second_ns = (stored.seconds & 1) * second_ns + stored.nanoseconds;
  for (const std::int64_t step_ns : time_steps_ns) {
    if (distance_ns < step_ns && past_even_second_ns % step_ns == 0) return step_ns;
  }
  return {};
}

}  // namespace

FileSystem::FileSystem(int directory, std::uint64_t device) : device_(device) {
  struct statfs status{};
  if (fstatfs(directory, &status) == 0) type_ = static_cast<std::uint32_t>(status.f_type);
}

bool FileSystem::is_native() const {
  return type_ == EXT4_SUPER_MAGIC || type_ == XFS_SUPER_MAGIC || type_ == BTRFS_SUPER_MAGIC || type_ == TMPFS_MAGIC;
}

bool FileSystem::has_stable_ids() const { return is_native() || type_ == NFS_SUPER_MAGIC || type_ == lustre_magic; }

TimeMatch FileSystem::match_time(Time wanted, const Item& copy) const {
  if (copy.attributes.modified == wanted) return TimeMatch::exact;
  const auto step_ns = step_between(wanted, copy.attributes.modified);
  if (!step_ns) return TimeMatch::different;
  const bool is_below = copy.attributes.modified < wanted;
  if (*step_ns <= time_step_ns_ && (is_below || rounds_up_)) return TimeMatch::rounded;
  // No program can choose a file's time of last status change, so that one shows a file system that keeps only seconds.
  // ext4 does if its inodes are small.
  if (*step_ns <= second_ns && is_below && copy.status_changed.nanoseconds == 0) return TimeMatch::rounded;
  return is_native() ? TimeMatch::different : TimeMatch::perhaps_rounded;
}

void FileSystem::measure_time_step(int scratch) {
  constexpr Time odd{1'000'000'001, 123'456'789};
  struct stat status{};
  if (!set_times(scratch, {.accessed = odd, .modified = odd}) || fstat(scratch, &status) != 0) return;
  const Time stored = attributes_of(status).modified;
  rounds_up_ = stored > odd;
  time_step_ns_ = stored == odd ? 1 : step_between(odd, stored).value_or(1);
}

void FileSystem::keep_from_drafts(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  kept_from_drafts_.add(name);
}

bool FileSystem::is_kept_from_drafts(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  return kept_from_drafts_.contains(name);
}

}  // namespace pfs::cp
