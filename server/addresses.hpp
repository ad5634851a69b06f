// Where a server listens, and which other addresses it answers to.
#pragma once

#include <protocol/config.hpp>

namespace pfs::server {

struct ListenAddresses {
  std::string text;
  bool is_tcp_widened = false;  ///< `interfaces` has turned a tcp address into "*".
};

/// The server's own addresses, with each port number opened on all that `devices` or `interfaces` selects, where
/// that is safe. It may wait for a name server.
Result<ListenAddresses> listen_addresses(const Config& config, const ServerConfig& self, const bmi::LogSink& log);

/// Clients dial the server's own entry, wherever it listens. BMI_REACHABLE_AT adds to that.
Result<std::string> reachable_addresses(const ServerConfig& self, const bmi::Options& network);

}  // namespace pfs::server
