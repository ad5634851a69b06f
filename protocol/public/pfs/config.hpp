// pfs.toml, as it applies to this host.
#pragma once

#include <bmi/options.hpp>
#include <cstdint>
#include <pfs/result.hpp>
#include <string>
#include <vector>

namespace pfs {

struct ServerConfig {
  std::string name;
  std::string address;
  std::string data{};  ///< Its data folder. Clients do not need it.
};

struct Config {
  std::string file{};  ///< Where this came from. Empty: there is none, and these are the defaults.
  /// With `secret_file`, this host's overrides and the environment applied. In a Config that is made by
  /// hand, an empty `secret_file` means libbmi's default secret, unless `auth` is none.
  bmi::Options network{};
  std::uint32_t strip_bytes = std::uint32_t{1} << 20U;
  bool sync = true;
  std::vector<ServerConfig> servers{};
};

/// Reads `file` or, if that is empty, the first of $PFS_CONFIG, $XDG_CONFIG_HOME/pfs/pfs.toml and
/// /etc/pfs/pfs.toml. With none of them, describes one server on this host's loopback.
PFS_EXPORT Result<Config> load_config(const std::string& file = {});

}  // namespace pfs
