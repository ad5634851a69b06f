#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <base/descriptor.hpp>
#include <base/environment.hpp>
#include <base/fail.hpp>
#include <base/text.hpp>
#include <base/user_files.hpp>
#include <cstdio>
#include <filesystem>
#include <vector>

namespace base {
namespace {

bmi::Result<std::string> random_hex(std::size_t bytes) {
  std::vector<unsigned char> random(bytes);
  if (getentropy(random.data(), random.size()) != 0) return fail_errno(errno, "cannot draw random bytes");
  std::string text;
  for (const unsigned char byte : random) text += fmt::format("{:02x}", byte);
  return text;
}

bmi::Result<void> make_folders(const std::filesystem::path& folder, unsigned mode) {
  std::filesystem::path reached;
  for (const auto& name : folder) {
    reached /= name;
    if (access(reached.c_str(), F_OK) == 0) continue;
    if (mkdir(reached.c_str(), mode) != 0 && errno != EEXIST) {
      const int cause = errno;
      return fail_errno(cause, "cannot make the folder {}", printable(reached.native()));
    }
  }
  return {};
}

// The next three return 0, or an errno value.

int write_durably(const Descriptor& file, std::string_view text) {
  const ssize_t written = write(file.get(), text.data(), text.size());
  if (written < 0) return errno;
  if (written != std::ssize(text)) return ENOSPC;
  return fsync(file.get()) == 0 ? 0 : errno;
}

/// Gives `draft` the name `path`, unless that is taken.
int publish(const std::string& draft, const std::string& path) {
  // link() is the one way that is atomic on NFS.
  if (link(draft.c_str(), path.c_str()) == 0) return 0;
  const int cause = errno;
  // NFS repeats a request whose reply was lost, and then reports the link that we made as being in the way.
  struct stat status{};
  if (stat(draft.c_str(), &status) == 0 && status.st_nlink == 2) return 0;
  const bool has_no_hard_links = cause == EPERM || cause == ENOTSUP || cause == ENOSYS;
  if (!has_no_hard_links) return cause;
  return renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 ? 0 : errno;
}

int sync_folder(const std::filesystem::path& folder) {
  const Descriptor directory(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (!directory) return errno;
  // EINVAL: this file system has no way to sync a folder.
  return fsync(directory.get()) == 0 || errno == EINVAL ? 0 : errno;
}

}  // namespace

std::string home_folder() {
  if (std::string home(environment_variable("HOME")); !home.empty()) return home;
  std::array<char, 4096> strings{};
  passwd account{};
  passwd* found = nullptr;
  const int error = getpwuid_r(geteuid(), &account, strings.data(), strings.size(), &found);
  return error == 0 && found != nullptr ? account.pw_dir : "";
}

std::string xdg_folder(const char* variable) {
  const std::string folder(environment_variable(variable));
  return folder.starts_with('/') ? folder : "";
}

bmi::Result<Creation> create_file(const std::string& path, std::string_view text, Modes modes) {
  const std::filesystem::path folder = (std::filesystem::path(".") / path).parent_path();
  TRY(make_folders(folder, modes.folders));
  const auto suffix = random_hex(8);
  TRY(suffix);
  const std::string draft = path + "." + *suffix;
  const std::string shown = printable(path);
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, modes.file));
  if (!file) return fail_errno(errno, "cannot make {}", shown);

  int cause = write_durably(file, text);
  if (cause == 0) cause = publish(draft, path);
  unlink(draft.c_str());
  if (cause == EEXIST) return Creation::existed;
  if (cause == 0) cause = sync_folder(folder);
  if (cause != 0) return fail_errno(cause, "cannot make {}", shown);
  return Creation::made;
}

bmi::Result<Creation> ensure_secret(const std::string& path, unsigned folder_mode) {
  if (access(path.c_str(), F_OK) == 0) return Creation::existed;
  const auto text = random_hex(32);
  TRY(text);
  return create_file(path, *text + "\n", {.file = 0600, .folders = folder_mode});
}

std::string secret_advice(const std::string& own_file) {
  if (own_file.empty()) return "copy the other end's secret file here, and name it in BMI_SECRET_FILE";
  return fmt::format("copy {} to the other end, or the other end's secret over it", printable(own_file));
}

}  // namespace base
