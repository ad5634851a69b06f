// pfs.toml, as it applies to this host.
#pragma once

#include <bmi/options.hpp>
#include <chrono>
#include <cstdint>
#include <pfs/result.hpp>
#include <string>
#include <vector>

namespace pfs {

/// The most network threads of a client or a server.
inline constexpr std::size_t max_threads = 64;

struct ServerConfig {
  std::string name;
  std::string address;
  std::string data{};  ///< Its data folder. Clients do not need it.
  std::string host{};  ///< Servers that share it may be lost together. Empty: the name of the host that it runs on.
  std::size_t threads = 0;  ///< For the network. 0: what its cores and adapters call for.
};

struct Config {
  std::string file{};  ///< Where this came from. Empty: there is none, and these are the defaults.
  /// With `secret_file`, this host's overrides and the environment applied. In a Config that is made by
  /// hand, an empty `secret_file` means libbmi's default secret, unless `auth` is none.
  bmi::Options network{};
  std::uint32_t strip_bytes = std::uint32_t{1} << 20U;
  bool sync = true;
  std::vector<ServerConfig> servers{};
  std::size_t copies = 1;  ///< Of the data of large files. A writer stores the greater of its own and the keeper's.
  /// For how long a server may be away before its copies are made anew.
  std::chrono::milliseconds repair_delay = std::chrono::minutes(10);
  /// How often every copy is read, to find rot. 0: never.
  std::chrono::milliseconds scrub_interval = std::chrono::days(30);
  std::string store{};    ///< The libpq URI of the namespace's database. Empty: LMDB, in the keeper's folder.
  bool direct_io = true;  ///< Whether large objects pass by the page cache, on the file systems where that is faster.
};

/// Reads `file` or, if that is empty, the first of $PFS_CONFIG, $XDG_CONFIG_HOME/pfs/pfs.toml and
/// /etc/pfs/pfs.toml. With none of them, describes one server on this host's loopback.
PFS_EXPORT Result<Config> load_config(const std::string& file = {});

}  // namespace pfs
