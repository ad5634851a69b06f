#include "session.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <boost/algorithm/string/join.hpp>
#include <protocol/fail.hpp>

#include "operations.hpp"

namespace pfs::mount {
namespace {

/// libfuse splits its options at commas.
std::string escaped(std::string_view value) {
  std::string text;
  for (const char letter : value) text.append(letter == ',' || letter == '\\' ? "\\" : "").push_back(letter);
  return text;
}

/// It asks no daemon anything, so it works while no requests are served.
std::optional<dev_t> device_at(const std::filesystem::path& path) {
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) return std::nullopt;
  return makedev(status.stx_dev_major, status.stx_dev_minor);
}

}  // namespace

Result<std::unique_ptr<Session>> Session::create(const Config& config, MountOptions options,
                                                 std::optional<Mount>& mount) {
  options.for_kernel.emplace_back("subtype=pfs");
  options.for_kernel.push_back("fsname=" + escaped(config.file.empty() ? "pfs" : config.file));
  std::array<std::string, 2> words{"pfs-mount", "-o" + boost::join(options.for_kernel, ",")};
  std::array<char*, 2> pointers{words[0].data(), words[1].data()};
  fuse_args arguments{pointers.size(), pointers.data(), 0};
  const fuse_lowlevel_ops table = operations();
  fuse_session* const session = fuse_session_new(&arguments, &table, sizeof table, &mount);
  fuse_opt_free_args(&arguments);
  if (session == nullptr) return Error{Errc::invalid_argument, "libfuse refuses the options"};
  return std::make_unique<Session>(session);
}

// Unless the kernel has ended the connection, libfuse unmounts whatever is at the path. After `umount -l` with a file
// still open the connection lives on, and a new mount may be there.
Session::~Session() {
  pollfd connection{fuse_session_fd(session_), 0, 0};
  const bool has_ended = poll(&connection, 1, 0) == 1;
  if (has_ended || device_at(directory_) == device_) fuse_session_unmount(session_);
  fuse_session_destroy(session_);
}

Result<void> Session::mount_on(const std::filesystem::path& directory) {
  directory_ = directory;
  if (fuse_session_mount(session_, directory.c_str()) != 0) {
    return fail(Errc::system,
                "cannot mount on {}, for the reason above; a user needs fusermount3 and the use of /dev/fuse",
                directory.native());
  }
  device_ = device_at(directory);
  return allow_parallel_lookups(*session_);
}

}  // namespace pfs::mount
