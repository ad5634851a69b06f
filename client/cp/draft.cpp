#include "draft.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

namespace pfs::cp {
namespace {

/// As many copies to one name as may run at once.
constexpr int max_rivals = 256;

std::string hidden_name_of(const std::string& name, std::string_view ending) {
  return fmt::format(".pfs-cp.{:08x}.{}", protocol::crc32c(protocol::bytes_of(name)), ending);
}

bool is_named(int file, int folder, const std::string& name) {
  struct stat opened{};
  struct stat named{};
  return fstat(file, &opened) == 0 && fstatat(folder, name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         opened.st_ino == named.st_ino;
}

bool remove_if_abandoned(int folder, const std::string& name) {
  // NFS gives an exclusive lock only to a writer, and a draft may already have a read-only mode.
  constexpr int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  base::Descriptor file(openat(folder, name.c_str(), O_WRONLY | flags));
  if (!file) file = base::Descriptor(openat(folder, name.c_str(), O_RDONLY | flags));
  return file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_named(file.get(), folder, name) &&
         unlinkat(folder, name.c_str(), 0) == 0;
}

}  // namespace

template <class Claim>
bool Draft::take_hidden_name(const Claim& claim) {
  for (int rival = 0; rival < max_rivals; ++rival) {
    std::string name = hidden_name_of(name_, std::to_string(rival));
    bool taken = claim(name);
    if (!taken && errno != EEXIST) return false;
    if (!taken && remove_if_abandoned(folder_, name)) taken = claim(name);
    if (!taken) continue;
    hidden_name_ = std::move(name);
    return true;
  }
  errno = EBUSY;
  return false;
}

std::optional<Draft> Draft::create(int folder, std::string name, unsigned mode) {
  Draft draft(folder, std::move(name));
  draft.file_ = base::Descriptor(openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  const auto create = [&](const std::string& hidden) { return draft.create_as(hidden, mode); };
  if (draft.file_ || (errno == EOPNOTSUPP && draft.take_hidden_name(create))) return draft;
  return std::nullopt;
}

bool Draft::create_as(const std::string& name, unsigned mode) {
  file_ = base::Descriptor(openat(folder_, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file_) return false;
  // Until it is locked, a rival may take it for abandoned. Where there are no locks, no rival does.
  const bool is_ours = flock(file_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  if (is_ours && is_named(file_.get(), folder_, name)) return true;
  errno = EEXIST;
  return false;
}

Draft::Draft(Draft&& other) noexcept
    : folder_(other.folder_),
      name_(std::move(other.name_)),
      hidden_name_(std::exchange(other.hidden_name_, {})),
      file_(std::move(other.file_)) {}

Draft::~Draft() {
  if (!hidden_name_.empty()) unlinkat(folder_, hidden_name_.c_str(), 0);
}

// Before Linux 6.10, only root may use the first way.
bool Draft::link_as(const std::string& name) const {
  if (linkat(file_.get(), "", folder_, name.c_str(), AT_EMPTY_PATH) == 0) return true;
  if (errno != ENOENT) return false;
  return linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", file_.get()).c_str(), folder_, name.c_str(),
                AT_SYMLINK_FOLLOW) == 0;
}

bool Draft::publish() {
  if (hidden_name_.empty()) {
    if (link_as(name_)) return true;
    if (errno != EEXIST) return false;
    (void)flock(file_.get(), LOCK_EX | LOCK_NB);
    if (!take_hidden_name([this](const std::string& hidden) { return link_as(hidden); })) return false;
  }
  if (renameat(folder_, hidden_name_.c_str(), folder_, name_.c_str()) != 0) return false;
  hidden_name_.clear();
  return true;
}

bool place_link(int folder, const std::string& name, const std::string& target) {
  if (symlinkat(target.c_str(), folder, name.c_str()) == 0) return true;
  if (errno != EEXIST) return false;
  const std::string hidden = hidden_name_of(name, "link");
  unlinkat(folder, hidden.c_str(), 0);
  if (symlinkat(target.c_str(), folder, hidden.c_str()) != 0) return false;
  if (renameat(folder, hidden.c_str(), folder, name.c_str()) == 0) return true;
  const int cause = errno;
  unlinkat(folder, hidden.c_str(), 0);
  errno = cause;
  return false;
}

}  // namespace pfs::cp
