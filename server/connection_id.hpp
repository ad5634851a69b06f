#pragma once

#include <cstdint>

namespace pfs::server {

/// One peer's stay, from its first request until it departs. The objects that it leaves unsealed then go.
enum class ConnectionId : std::uint64_t {
  local,  ///< The server's own threads.
};

}  // namespace pfs::server
