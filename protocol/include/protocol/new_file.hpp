// Making a configuration or a secret, without ever replacing one.
#pragma once

#include <pfs/result.hpp>
#include <string_view>

namespace pfs::protocol {

/// Durably makes a file that holds `text`, and the folders above it. Fails with Errc::exists if it is there.
Result<void> create_file(const std::string& path, std::string_view text, unsigned mode);
/// Makes a random secret that only its owner can read, unless there is one.
Result<void> ensure_secret(const std::string& path);

}  // namespace pfs::protocol
