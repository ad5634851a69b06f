#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <protocol/network_fs.hpp>
#include <sstream>

namespace pfs::protocol {
namespace {

constexpr auto network_types = std::to_array<std::string_view>({
    // File servers.
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "smbfs",
    "afs",
    "auristorfs",
    "coda",
    "ncpfs",
    "dvs",
    // Parallel and cluster file systems.
    "lustre",
    "gpfs",
    "ceph",
    "beegfs",
    "fhgfs",
    "pvfs2",
    "panfs",
    "wekafs",
    "cvfs",
    "gfs2",
    "ocfs2",
    // The folders that a virtual machine shares with its host.
    "9p",
    "virtiofs",
    "vboxsf",
    "vmhgfs",
    "prl_fs",
});

/// The device of `path`, or of its nearest parent that exists.
std::optional<dev_t> nearest_device(const std::string& path) {
  std::error_code ignored;
  for (auto place = std::filesystem::absolute(path, ignored); !place.empty(); place = place.parent_path()) {
    // A look inside makes the automounter mount a directory, which a look at its name does not.
    struct stat status{};
    if (stat((place / ".").c_str(), &status) == 0 || stat(place.c_str(), &status) == 0) return status.st_dev;
    if (!place.has_relative_path()) break;
  }
  return std::nullopt;
}

// The type from statfs() would not do. It is the same for all of FUSE, and 9p gives that of the server's disk.
std::optional<std::string> mount_type(dev_t device) {
  const std::string wanted = fmt::format("{}:{}", major(device), minor(device));
  std::ifstream mounts("/proc/self/mountinfo");
  // A line is "ID PARENT MAJOR:MINOR ROOT PLACE OPTIONS [TAG...] - TYPE ...", and a space inside a field is escaped.
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string field;
    fields >> field >> field >> field;
    if (field != wanted) continue;
    while (fields && field != "-") fields >> field;
    if (fields >> field) return field;
  }
  return std::nullopt;
}

}  // namespace

bool is_network_type(std::string_view type) {
  // FUSE hides where its data goes. The local kinds that we know are "fuseblk" and a rootless container's root.
  if (type == "fuse" || type.starts_with("fuse.")) return type != "fuse.fuse-overlayfs";
  return std::ranges::count(network_types, type) > 0;
}

std::optional<std::string> network_file_system(const std::string& path) {
  const auto device = nearest_device(path);
  if (!device) return std::nullopt;
  auto type = mount_type(*device);
  if (!type || !is_network_type(*type)) return std::nullopt;
  return type;
}

}  // namespace pfs::protocol
