// The parts of configuration that the programs need beyond <pfs/config.hpp>.
#pragma once

#include <pfs/config.hpp>
#include <string_view>

namespace pfs::protocol {

inline constexpr std::size_t max_config_bytes = std::size_t{4} << 20U;
inline constexpr std::string_view default_server_name = "localhost";

/// Reads the text of a pfs.toml that is stored at `file`, for the host with the short name `host`.
/// Touches no file, and leaves the BMI_ variables and the default secret to its caller.
Result<Config> parse_config(std::string_view text, const std::string& file, const std::string& host);

/// This host's name, up to its first dot.
[[nodiscard]] std::string short_host_name();
/// $XDG_CONFIG_HOME/pfs and $XDG_DATA_HOME/pfs, or their usual defaults.
[[nodiscard]] std::string user_config_folder();
[[nodiscard]] std::string user_data_folder();

}  // namespace pfs::protocol
