#include "model/adapter/transitions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace model {
namespace {

struct Transition {
  ibv_qp_type type;
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int placement = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int responder =
    IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int requester =
    IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int running_rc = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr int running_ud = IBV_QP_CUR_STATE | IBV_QP_QKEY;

constexpr auto transitions = std::to_array<Transition>({
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, placement | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, placement | IBV_QP_ACCESS_FLAGS},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, responder, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, requester, running_rc},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, running_rc},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, placement | IBV_QP_QKEY, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, placement | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, running_ud},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, running_ud},
});

std::optional<Transition> find_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Transition{type, from, to, 0, 0};
  for (const Transition& known : transitions) {
    if (known.type == type && known.from == from && known.to == to) return known;
  }
  return std::nullopt;
}

}  // namespace

const char* name_of(ibv_qp_state state) {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < names.size() ? names[state] : "an unknown state";
}

std::optional<std::string> fault_in_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  const auto transition = find_transition(type, from, to);
  if (!transition) return "there is no such transition";
  const int missing = transition->required & ~mask;
  if (missing != 0) return fmt::format("the mask lacks {:#x}", missing);
  const int excess = mask & ~(transition->required | transition->optional | IBV_QP_STATE);
  if (excess != 0) return fmt::format("the mask may not have {:#x}", excess);
  return std::nullopt;
}

}  // namespace model
