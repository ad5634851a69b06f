// Where a user's own files go, and making one without ever replacing another.
#pragma once

#include <bmi/result.hpp>
#include <string>
#include <string_view>

namespace base {

/// $HOME, or else the account's home folder. Empty if there is neither.
[[nodiscard]] std::string home_folder();
/// The absolute path in an XDG variable such as XDG_CONFIG_HOME. Empty if it holds none.
[[nodiscard]] std::string xdg_folder(const char* variable);

enum class Creation { made, existed };

/// The permissions of a new file, and of the folders that are made for it.
struct Modes {
  unsigned file;
  unsigned folders;
};

/// Durably makes a file that holds `text`, and the folders above it. Nobody sees the file half written, and
/// of several processes that race, on one host or over NFS, one makes it.
bmi::Result<Creation> create_file(const std::string& path, std::string_view text, Modes modes);
/// Makes a random secret that only its owner can read, unless there is one.
bmi::Result<Creation> ensure_secret(const std::string& path, unsigned folder_mode);
/// What to do when a peer does not hold the secret in `own_file`, which is empty if this end has none.
[[nodiscard]] std::string secret_advice(const std::string& own_file);

}  // namespace base
