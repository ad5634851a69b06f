#include "draft.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

#include "access.hpp"
#include "local_io.hpp"

namespace pfs::cp {
namespace {

/// As many copies to one name as may run at once.
constexpr int max_rivals = 256;
constexpr std::string_view hidden_prefix = ".pfs-cp.";

std::string hidden_name_of(const std::string& name, std::string_view ending) {
  return fmt::format("{}{:08x}.{}", hidden_prefix, protocol::crc32c(protocol::bytes_of(name)), ending);
}

std::string hidden_link_name_of(const FileSystem& file_system, const std::string& name) {
  std::string hidden = hidden_name_of(name, "link");
  while (file_system.is_kept_from_drafts(hidden)) hidden += '+';
  return hidden;
}

bool is_named(int file, int directory, const std::string& name) {
  struct stat opened{};
  struct stat named{};
  return fstat(file, &opened) == 0 && fstatat(directory, name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         opened.st_ino == named.st_ino;
}

bool remove_if_abandoned(int directory, const std::string& name) {
  // NFS gives an exclusive lock only to a writer, and a draft may already have a read-only mode.
  constexpr int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  base::Descriptor file(openat(directory, name.c_str(), O_WRONLY | flags));
  if (!file) file = base::Descriptor(openat(directory, name.c_str(), O_RDONLY | flags));
  return file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_named(file.get(), directory, name) &&
         unlinkat(directory, name.c_str(), 0) == 0;
}

/// Whether nobody else can have written to it, or be holding it open.
bool is_private(int file) {
  struct stat status{};
  return fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() && status.st_nlink == 1 &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

/// `make` makes a link of either kind under the name that it is given, and `prepare` finishes it.
template <class Make, class Prepare>
bool place_by_hidden_name(int directory, const FileSystem& file_system, const std::string& name, const Make& make,
                          const Prepare& prepare) {
  const std::string hidden = hidden_link_name_of(file_system, name);
  for (int attempts = 1;; ++attempts) {
    const bool is_made = make(hidden);
    if (is_made && prepare(hidden) && renameat(directory, hidden.c_str(), directory, name.c_str()) == 0) return true;
    // A link cannot be locked, so one that is in the way counts as abandoned, and a rival may think so of ours.
    const int cause = errno;
    unlinkat(directory, hidden.c_str(), 0);
    errno = cause;
    if (cause != (is_made ? ENOENT : EEXIST) || attempts == max_rivals) return false;
  }
}

bool lists_no_draft(int directory) {
  const base::Descriptor listed(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::vector<std::string> names;
  while (listed && read_names(listed.get(), names) && std::ranges::none_of(names, is_hidden_name)) {
    if (names.empty()) return true;
  }
  return false;
}

}  // namespace

bool is_hidden_name(std::string_view name) { return name.starts_with(hidden_prefix); }

template <class Claim>
bool Draft::take_hidden_name(const Claim& claim) {
  for (int rival = 0; rival < max_rivals; ++rival) {
    std::string name = hidden_name_of(name_, std::to_string(rival));
    if (file_system_.is_kept_from_drafts(name)) continue;
    bool taken = claim(name);
    if (!taken && errno != EEXIST) return false;
    if (!taken && remove_if_abandoned(directory_, name)) taken = claim(name);
    if (!taken) continue;
    hidden_name_ = std::move(name);
    return true;
  }
  errno = EBUSY;
  return false;
}

bool Draft::open_unnamed(unsigned mode) {
  file_ = base::Descriptor(openat(directory_, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
  return static_cast<bool>(file_);
}

// A file system may make unnamed files and yet refuse hard links. That must show before any data is written.
void Draft::try_unnamed_files(int directory, FileSystem& file_system, const std::string& name) {
  using enum FileSystem::UnnamedFiles;
  Draft trial(directory, file_system, name);
  if (trial.open_unnamed(0600)) {
    file_system.unnamed_files = trial.link_hidden() ? usable : unusable;
  } else if (errno == EOPNOTSUPP) {
    file_system.unnamed_files = unusable;
  }
}

std::optional<Draft> Draft::create(int directory, FileSystem& file_system, std::string name, unsigned mode) {
  using enum FileSystem::UnnamedFiles;
  if (file_system.unnamed_files == untried) try_unnamed_files(directory, file_system, name);
  Draft draft(directory, file_system, std::move(name));
  const auto create = [&](const std::string& hidden) { return draft.create_as(hidden, mode); };
  if (file_system.unnamed_files == usable ? draft.open_unnamed(mode) : draft.take_hidden_name(create)) return draft;
  return std::nullopt;
}

std::optional<Draft> Draft::resume(int directory, const FileSystem& file_system, std::string name) {
  Draft draft(directory, file_system, std::move(name));
  const auto claim = [&](const std::string& hidden) {
    return draft.take_over(hidden) || draft.create_as(hidden, 0600);
  };
  if (!draft.take_hidden_name(claim)) return std::nullopt;
  const int file = draft.descriptor();
  if (flock(file, LOCK_EX | LOCK_NB) != 0 || fchmod(file, 0600) != 0 || !is_private(file)) return std::nullopt;
  draft.is_kept_ = true;
  return draft;
}

bool Draft::take_over(const std::string& name) {
  base::Descriptor file(openat(directory_, name.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file || !is_private(file.get()) || flock(file.get(), LOCK_EX | LOCK_NB) != 0) return false;
  if (!is_named(file.get(), directory_, name)) return false;
  file_ = std::move(file);
  return true;
}

bool Draft::create_as(const std::string& name, unsigned mode) {
  file_ = base::Descriptor(openat(directory_, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file_) return false;
  // Until it is locked, a rival may take it for abandoned. Where there are no locks, no rival does.
  const bool is_ours = flock(file_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  if (is_ours && is_named(file_.get(), directory_, name)) return true;
  errno = EEXIST;
  return false;
}

Draft::Draft(Draft&& other) noexcept
    : directory_(other.directory_),
      file_system_(other.file_system_),
      name_(std::move(other.name_)),
      hidden_name_(std::exchange(other.hidden_name_, {})),
      file_(std::move(other.file_)),
      is_kept_(std::exchange(other.is_kept_, false)) {}

Draft::~Draft() {
  const int cause = errno;
  const bool stays = is_kept_ && lseek(file_.get(), 0, SEEK_END) > 0;
  if (!hidden_name_.empty() && !stays) unlinkat(directory_, hidden_name_.c_str(), 0);
  errno = cause;
}

// Before Linux 6.10, only root may use the first way.
bool Draft::link_as(const std::string& name) const {
  if (linkat(file_.get(), "", directory_, name.c_str(), AT_EMPTY_PATH) == 0) return true;
  if (errno != ENOENT) return false;
  return linkat(AT_FDCWD, path_through_proc(file_.get()).c_str(), directory_, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool Draft::link_hidden() {
  (void)flock(file_.get(), LOCK_EX | LOCK_NB);
  return take_hidden_name([this](const std::string& hidden) { return link_as(hidden); });
}

bool Draft::rename_in_place() {
  if (renameat(directory_, hidden_name_.c_str(), directory_, name_.c_str()) != 0) return false;
  hidden_name_.clear();
  return true;
}

bool place_link(int directory, const FileSystem& file_system, const std::string& name, const std::string& target,
                const Attributes* attributes) {
  const auto make = [&](const std::string& as) { return symlinkat(target.c_str(), directory, as.c_str()) == 0; };
  if (attributes == nullptr) {
    if (make(name)) return true;
    if (errno != EEXIST) return false;
  }
  return place_by_hidden_name(directory, file_system, name, make, [&](const std::string& hidden) {
    return attributes == nullptr || set_link_attributes(directory, hidden, *attributes);
  });
}

bool place_hard_link(int directory, const FileSystem& file_system, const std::string& name, int source_directory,
                     const std::string& source) {
  const auto make = [&](const std::string& as) {
    return linkat(source_directory, source.c_str(), directory, as.c_str(), 0) == 0;
  };
  if (make(name)) return true;
  if (errno != EEXIST) return false;
  if (!place_by_hidden_name(directory, file_system, name, make, [](const std::string&) { return true; })) return false;
  // A rename leaves both names if they were of one file.
  unlinkat(directory, hidden_link_name_of(file_system, name).c_str(), 0);
  return true;
}

// An entry takes some 32 bytes, and a search for a missing name costs as much as listing about 16.
Debris::Debris(int directory, std::uint64_t directory_bytes)
    : directory_(directory), searches_worth_a_listing_(4 + directory_bytes / 512) {}

void Debris::clear(const FileSystem& file_system, const std::string& name, Kind kind) {
  if (is_ruled_out_) return;
  const std::uint64_t searches = ++searches_;
  if (searches == searches_worth_a_listing_ && lists_no_draft(directory_)) return rule_out();
  if (kind == Kind::link) {
    unlinkat(directory_, hidden_link_name_of(file_system, name).c_str(), 0);
    return;
  }
  for (int rival = 0; rival < max_rivals; ++rival) {
    const std::string hidden = hidden_name_of(name, std::to_string(rival));
    if (file_system.is_kept_from_drafts(hidden)) continue;
    if (faccessat(directory_, hidden.c_str(), F_OK, 0) != 0) return;
    remove_if_abandoned(directory_, hidden);
  }
}

}  // namespace pfs::cp
