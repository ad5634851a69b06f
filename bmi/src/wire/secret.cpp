#include "wire/secret.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <base/fail.hpp>
#include <base/text.hpp>
#include <base/user_files.hpp>

namespace bmi::core {
namespace {

constexpr const char* host_secret = "/etc/bmi/secret";

Result<std::string> config_home() {
  if (std::string named = base::xdg_folder("XDG_CONFIG_HOME"); !named.empty()) return named;
  const std::string home = base::home_folder();
  if (!home.starts_with('/')) return Error{Errc::invalid_argument, "this user has no home folder"};
  // Service accounts have homes such as /nonexistent, which are not ours to make.
  if (access(home.c_str(), F_OK) != 0) {
    const int cause = errno;
    return base::fail_errno(cause, "the home folder {}", base::printable(home));
  }
  return home + "/.config";
}

Result<std::string> ensure_user_secret(const LogSink& log) {
  const auto folder = config_home();
  TRY(folder);
  std::string path = *folder + "/bmi/secret";
  const auto creation = base::ensure_secret(path, 0700);
  TRY(creation);
  if (log && *creation == base::Creation::made) log(LogLevel::info, "made the secret " + base::printable(path));
  return path;
}

}  // namespace

Result<std::string> choose_secret_file(const Options& options) {
  if (!options.secret_file.empty() || options.auth == Auth::none) return options.secret_file;
  if (faccessat(AT_FDCWD, host_secret, R_OK, AT_EACCESS) == 0) return std::string(host_secret);
  auto path = ensure_user_secret(options.log);
  if (path) return path;
  return base::fail(Errc::invalid_argument,
                    "there is no secret, and none can be made ({}); put 32 random bytes in {} and let this user "
                    "read it, or name a file in BMI_SECRET_FILE",
                    path.error().message, host_secret);
}

}  // namespace bmi::core
