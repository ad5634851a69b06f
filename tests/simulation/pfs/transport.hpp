// Stands in for RpcClient, with the same repeats and the same bounds on silence.
#pragma once

#include "network.hpp"

namespace sim {

[[nodiscard]] std::unique_ptr<rpc::Transport> open_transport(Network& network, Process& process);

}  // namespace sim
