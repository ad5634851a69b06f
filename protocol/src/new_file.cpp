#include <base/user_files.hpp>
#include <protocol/fail.hpp>
#include <protocol/new_file.hpp>

namespace pfs::protocol {
namespace {

/// A server's account, or a group, may have to reach the files in it.
constexpr unsigned config_folder_mode = 0777;

}  // namespace

Result<void> create_file(const std::string& path, std::string_view text, unsigned mode) {
  const auto creation = base::create_file(path, text, {.file = mode, .folders = config_folder_mode});
  if (!creation) return Error{Errc::system, creation.error().message};
  if (*creation == base::Creation::existed) return fail_errno(EEXIST, "cannot make {}", path);
  return {};
}

Result<void> ensure_secret(const std::string& path) {
  const auto creation = base::ensure_secret(path, config_folder_mode);
  if (!creation) return Error{Errc::system, creation.error().message};
  return {};
}

}  // namespace pfs::protocol
