// Choosing the servers for a new segment.
#pragma once

#include <server/metadata/roster.hpp>

namespace pfs::server {

struct Choice {
  std::vector<protocol::Placement> columns;  ///< None if no server can take data.
  bool has_room = false;                     ///< Otherwise they are only the best that there are.
};

/// Healthy servers with room, each the likelier the more room it has.
[[nodiscard]] Choice choose_servers(const Roster::Members& members, const protocol::Allocate& request,
                                    rpc::Runtime& runtime);

}  // namespace pfs::server
