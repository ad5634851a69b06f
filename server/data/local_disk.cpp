#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <base/descriptor.hpp>
#include <filesystem>
#include <protocol/fail.hpp>
#include <thread>

#include "direct_file.hpp"

namespace pfs::server {
namespace {

class LocalDisk final : public Disk {
 public:
  LocalDisk(base::Descriptor root, std::string folder, DiskOptions options)
      : root_(std::move(root)), folder_(std::move(folder)), options_(options) {}

  Result<std::unique_ptr<File>> create(const std::string& path, Caching caching) override {
    return open_with(path, O_WRONLY | O_CREAT | O_TRUNC, caching);
  }

  Result<std::unique_ptr<File>> open(const std::string& path, Caching caching) override {
    return open_with(path, O_RDONLY, caching);
  }

  Result<void> rename(const std::string& from, const std::string& to) override {
    return check(renameat(root_.get(), from.c_str(), root_.get(), to.c_str()) == 0, "rename", from);
  }

  Result<void> remove(const std::string& path) override {
    return check(unlinkat(root_.get(), path.c_str(), 0) == 0 || errno == ENOENT, "remove", path);
  }

  Result<void> make_directory(const std::string& path) override {
    return check(mkdirat(root_.get(), path.c_str(), 0700) == 0 || errno == EEXIST, "make", path);
  }

  Result<void> sync_directory(const std::string& path) override {
    if (!options_.sync) return {};
    const auto directory = open(path, Caching::usual);
    TRY(directory);
    return (*directory)->sync();
  }

  Result<std::vector<std::string>> list(const std::string& path) override {
    std::vector<std::string> names;
    // Not std::filesystem, whose iterator ends the process when an allocation fails.
    const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(full(path).c_str()), closedir);
    TRY(check(directory || errno == ENOENT, "list", path));
    while (directory) {
      errno = 0;
      const dirent* const next = readdir(directory.get());
      TRY(check(next != nullptr || errno == 0, "list", path));
      if (next == nullptr) break;
      const std::string_view name = next->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    return names;
  }

  Result<protocol::Space::Reply> space() override {
    struct statvfs status{};
    TRY(check(fstatvfs(root_.get(), &status) == 0, "measure", "."));
    const std::uint64_t unit = status.f_frsize;
    return protocol::Space::Reply{status.f_blocks * unit, (status.f_blocks - status.f_bfree) * unit,
                                  status.f_bavail * unit, status.f_files, status.f_favail};
  }

 private:
  [[nodiscard]] std::string full(const std::string& path) const { return path == "." ? folder_ : folder_ + "/" + path; }

  Result<void> check(bool succeeded, std::string_view verb, const std::string& path) const {
    if (const int cause = errno; !succeeded) return fail_errno(cause, "cannot {} {}", verb, full(path));
    return {};
  }

  Result<std::unique_ptr<File>> open_with(const std::string& path, int flags, Caching caching) {
    base::Descriptor file(openat(root_.get(), path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0600));
    TRY(check(file.get() >= 0, "open", path));
    if (caching == Caching::direct && options_.direct_io && fcntl(file.get(), F_SETFL, O_DIRECT) == 0) {
      return {std::make_unique<DirectFile>(std::move(file), full(path), root_.get())};
    }
    return {std::make_unique<LocalFile>(std::move(file), full(path), options_.sync)};
  }

  base::Descriptor root_;
  std::string folder_;
  DiskOptions options_;
};

/// These two take several direct writes to one file at once. Others copy the bytes anyway, or wait for a network.
bool gains_by_direct_io(int folder) {
  struct statfs status{};
  return fstatfs(folder, &status) == 0 && (status.f_type == EXT4_SUPER_MAGIC || status.f_type == XFS_SUPER_MAGIC);
}

/// Makes `folder` and those above it, so that they outlast a loss of power.
Result<void> make_durably(const std::filesystem::path& folder) {
  if (access(folder.c_str(), F_OK) == 0 || !folder.has_relative_path()) return {};
  TRY(make_durably(folder.parent_path()));
  if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) return fail_errno(errno, "cannot make {}", folder.string());
  const base::Descriptor parent(::open(folder.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (parent && fsync(parent.get()) != 0) return fail_errno(errno, "cannot sync {}", folder.parent_path().string());
  return {};
}

/// A server that was just killed keeps its lock until the kernel has finished with it.
bool lock_patiently(int folder) {
  for (int attempts = 50; flock(folder, LOCK_EX | LOCK_NB) != 0; --attempts) {
    if (errno != EWOULDBLOCK || attempts == 0) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace

Result<std::unique_ptr<Disk>> open_local_disk(const std::string& folder, DiskOptions options) {
  if (const auto made = make_durably(std::filesystem::absolute(folder)); !made) {
    return about("the data folder " + folder, made.error());
  }
  base::Descriptor root(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!root) return fail_errno(errno, "cannot open the data folder {}", folder);
  if (faccessat(root.get(), ".", W_OK | X_OK, AT_EACCESS) != 0) {
    return fail_errno(errno, "cannot write to the data folder {}", folder);
  }
  if (!lock_patiently(root.get())) {
    if (errno != EWOULDBLOCK) return fail_errno(errno, "cannot lock the data folder {}", folder);
    return fail(Errc::exists, "the data folder {} is in use by another pfs-server; give each server its own", folder);
  }
  // Without syncs nothing has to wait for the disk, and a direct write would.
  options.direct_io = options.direct_io && options.sync && gains_by_direct_io(root.get());
  return {std::make_unique<LocalDisk>(std::move(root), folder, options)};
}

}  // namespace pfs::server
