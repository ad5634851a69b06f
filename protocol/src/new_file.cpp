#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <base/descriptor.hpp>
#include <filesystem>
#include <protocol/fail.hpp>
#include <protocol/new_file.hpp>
#include <random>

namespace pfs::protocol {

Result<void> create_file(const std::string& path, std::string_view text, unsigned mode) {
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return fail_errno(error.value(), "cannot make the folder {}", folder.string());
  // Written aside and then linked, so that nobody reads half of it and a race has one winner.
  const std::string draft = fmt::format("{}.{:08x}", path, std::random_device()());
  const base::Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) return fail_errno(errno, "cannot make {}", path);
  errno = ENOSPC;  // What a short write means.
  const bool made = write(file.get(), text.data(), text.size()) == std::ssize(text) && fsync(file.get()) == 0 &&
                    link(draft.c_str(), path.c_str()) == 0;
  const int cause = errno;
  unlink(draft.c_str());
  if (!made) return fail_errno(cause, "cannot make {}", path);
  const base::Descriptor directory(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (!directory || fsync(directory.get()) != 0) return fail_errno(errno, "cannot sync {}", folder.string());
  return {};
}

Result<void> ensure_secret(const std::string& path) {
  if (access(path.c_str(), F_OK) == 0) return {};
  std::array<unsigned char, 32> random{};
  if (getentropy(random.data(), random.size()) != 0) return fail_errno(errno, "cannot make a secret");
  std::string text;
  for (const unsigned char byte : random) text += fmt::format("{:02x}", byte);
  auto made = create_file(path, text + "\n", 0600);
  if (!made && made.error().code == Errc::exists) return {};
  return made;
}

}  // namespace pfs::protocol
