// Which attributes each change of a queue pair's state needs, and which it allows.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>

namespace model {

/// Why ibv_modify_qp() must refuse this change. SQD and alternate paths are not modelled, and are refused too.
[[nodiscard]] std::optional<std::string> fault_in_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to,
                                                             int mask);

[[nodiscard]] const char* name_of(ibv_qp_state state);

}  // namespace model
