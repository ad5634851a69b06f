#include "ib/link/setup.hpp"

#include <base/fail.hpp>
#include <cmath>

namespace bmi::ib {
namespace {

// 4.096 us x 2^17 is 0.54 s. Less makes a slow or congested rail send everything twice.
constexpr std::uint8_t acknowledgement_timeout = 17;
constexpr std::uint8_t not_ready_pause = 12;  // 0.64 ms

// Enhanced connection establishment turns on features that both HCAs must have, such as adaptive routing and selective
// repeat. A queue pair first reports those that it could use, and after it is ready those that it does.

/// Zeros on an HCA that has none.
ibv_ece query_ece(ibv_qp& pair) {
  ibv_ece ece{};
  return ibv_query_ece(&pair, &ece) == 0 ? ece : ibv_ece{};
}

/// It takes effect at the queue pair's next move. If it fails, no feature is turned on.
void take_ece(ibv_qp& pair, const Hello& peer) {
  ibv_ece ece = query_ece(pair);
  if (ece.vendor_id == 0) return;
  ece.options = peer.ece_vendor == ece.vendor_id ? peer.ece_options.value() : 0;
  ibv_set_ece(&pair, &ece);
}

}  // namespace

Result<void> LinkSetup::request() {
  TRY(make_queues());
  return connection_.request(pair_.handle(), own_hello());
}

Result<void> LinkSetup::confirm(ConstBytes answer) {
  connection_.stop_request();
  const auto agreed = parse_hello(answer);
  TRY(agreed);
  TRY(check_password(*agreed, terms_.passwords.listener));
  if (terms_.fabric != Fabric::iwarp) {
    TRY(make_ready(*agreed));
    TRY(connection_.confirm());
  }
  adopt(*agreed);
  return {};
}

Result<void> LinkSetup::accept(const Hello& offer) {
  auto ready = make_queues();
  if (ready) ready = make_ready(offer);
  if (!ready) {
    connection_.refuse(Refusal::resources);
    return ready;
  }
  const Hello agreed = own_hello();
  adopt(offer);
  return connection_.accept(pair_.handle(), agreed);
}

// The peer may spend the credits of our Hello as soon as it has it, so their receives are posted first.
Result<void> LinkSetup::make_queues() {
  TRY(pair_.create());
  reads_ = pair_.adapter().device().limits().reads;
  mtu_ = pair_.port_mtu();
  TRY(move_to(IBV_QPS_INIT));
  const bool has_buffers = flow_.attach(pair_.receives(), pair_.group().shape().floor);
  TRY(pair_.receives().post());
  if (!has_buffers) {
    return base::fail(Errc::no_resources, "no buffers are left on {}; raise ulimit -l",
                      pair_.adapter().device().name());
  }
  return {};
}

Result<void> LinkSetup::make_ready(const Hello& peer) {
  reads_ = std::min(reads_, peer.reads);
  mtu_ = std::min(mtu_, static_cast<ibv_mtu>(peer.mtu));
  if (!terms_.traffic_class && peer.traffic_class != 0) terms_.traffic_class = peer.traffic_class;
  if (!terms_.service_level && peer.service_level != no_service_level) terms_.service_level = peer.service_level;
  TRY(move_to(IBV_QPS_INIT));
  take_ece(pair_.handle(), peer);
  TRY(move_to(IBV_QPS_RTR));
  return move_to(IBV_QPS_RTS);
}

Result<void> LinkSetup::move_to(ibv_qp_state state) const {
  auto transition = connection_.transition_to(state);
  TRY(transition);
  ibv_qp_attr& next = transition->attributes;
  if (terms_.fabric != Fabric::iwarp) {
    // Only those that the mask names for this state count. The peer's probes are READs.
    next.qp_access_flags = IBV_ACCESS_REMOTE_READ | (terms_.role == Role::dialler ? IBV_ACCESS_REMOTE_WRITE : 0);
    next.path_mtu = std::min(next.path_mtu, mtu_);
    next.max_rd_atomic = reads_;
    next.max_dest_rd_atomic = reads_;
    next.min_rnr_timer = not_ready_pause;
    next.timeout = acknowledgement_timeout;
    next.retry_cnt = transport_retries;
    next.rnr_retry = not_ready_retries;
  }
  ibv_ah_attr& path = next.ah_attr;
  if (terms_.fabric == Fabric::infiniband) path.sl = terms_.service_level.value_or(path.sl);
  if (terms_.fabric == Fabric::roce) path.grh.traffic_class = terms_.traffic_class.value_or(path.grh.traffic_class);
  const int error = ibv_modify_qp(&pair_.handle(), &next, transition->mask);
  if (error != 0) return base::fail_errno(error, "cannot bring the queue pair to state {}", static_cast<int>(state));
  return {};
}

Hello LinkSetup::own_hello() const {
  const Extent beacon = pair_.adapter().beacon(true);
  const ibv_ece ece = query_ece(pair_.handle());
  return {.credits = static_cast<std::uint8_t>(pair_.group().shape().floor),
          .reads = reads_,
          .mtu = static_cast<std::uint8_t>(mtu_),
          .beacon_key = beacon.key,
          .beacon_address = beacon.address,
          .password = terms_.role == Role::dialler ? terms_.passwords.dialler : terms_.passwords.listener,
          .ece_vendor = ece.vendor_id,
          .ece_options = ece.options,
          .gigabits = static_cast<std::uint16_t>(std::clamp(std::ceil(terms_.gigabits), 0.0, double{UINT16_MAX})),
          .traffic_class = terms_.traffic_class.value_or(0),
          .service_level = terms_.service_level.value_or(no_service_level),
          .dialler = static_cast<std::uint64_t>(terms_.dialler)};
}

void LinkSetup::adopt(const Hello& peer) {
  flow_.start_sending(peer.credits);
  pair_.set_peer_beacon({.address = peer.beacon_address, .size = 1, .key = peer.beacon_key});
  if (peer.gigabits != 0) terms_.gigabits = std::min<double>(terms_.gigabits, peer.gigabits);
}

}  // namespace bmi::ib
