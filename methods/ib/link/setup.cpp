#include "ib/link/setup.hpp"

#include <base/fail.hpp>

namespace bmi::ib {

Result<void> LinkSetup::dial(const method::Passwords& passwords) {
  passwords_ = passwords;
  return connection_.resolve_address(endpoints_.local, endpoints_.remote);
}

Result<void> LinkSetup::accept(const Hello& offer, const method::Passwords& passwords) {
  passwords_ = passwords;
  auto made = make_queues();
  if (!made) {
    reject(connection_.id(), Refusal::resources);
    return made;
  }
  Hello agreed = own_offer();
  agreed.reads = std::min(agreed.reads, offer.reads);
  agreed.mtu = std::min(agreed.mtu, offer.mtu);
  adopt(offer);
  return connection_.accept(pair_.handle(), agreed);
}

Result<LinkSetup::Progress> LinkSetup::on_event(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
    TRY(resolve_route());
    return Progress::pending;
  }
  if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
    TRY(request());
    return Progress::pending;
  }
  if (!establishes(event)) return event.as_failure();
  if (role_ == Role::dialler) TRY(confirm(event));
  return Progress::established;
}

Result<void> LinkSetup::resolve_route() {
  if (!is_bound_to(*connection_.id(), endpoints_.adapter->device().id(), endpoints_.port)) {
    return base::fail(Errc::unreachable, "the kernel routes it through another HCA; see `ip route get {} from {}`",
                      endpoints_.remote.host(), endpoints_.local.host());
  }
  return connection_.resolve_route();
}

Result<void> LinkSetup::request() {
  TRY(make_queues());
  return connection_.request(pair_.handle(), own_offer());
}

Result<void> LinkSetup::confirm(const CmEvent& answer) {
  connection_.stop_request();
  const auto agreed = parse_hello(answer.private_data);
  TRY(agreed);
  TRY(check_password(*agreed, passwords_.listener));
  if (answer.type == RDMA_CM_EVENT_CONNECT_RESPONSE) TRY(connection_.establish(pair_.handle(), *agreed));
  adopt(*agreed);
  return {};
}

// The peer may spend the credits of our Hello as soon as it has it, so their receives are posted first.
Result<void> LinkSetup::make_queues() {
  TRY(pair_.create());
  const bool peer_writes = role_ == Role::dialler;
  TRY(connection_.prepare(pair_.handle(), peer_writes));
  const bool has_buffers = flow_.attach(pair_.receives(), pair_.group().shape().floor);
  TRY(pair_.receives().post());
  if (!has_buffers) {
    return base::fail(Errc::no_resources, "no buffers are left on {}; raise ulimit -l",
                      endpoints_.adapter->device().name());
  }
  return {};
}

Hello LinkSetup::own_offer() const {
  const Extent beacon = endpoints_.adapter->beacon(true);
  return {.credits = static_cast<std::uint8_t>(pair_.group().shape().floor),
          .reads = endpoints_.adapter->device().limits().reads,
          .mtu = static_cast<std::uint8_t>(pair_.port_mtu()),
          .beacon_key = beacon.key,
          .beacon_address = beacon.address,
          .password = role_ == Role::dialler ? passwords_.dialler : passwords_.listener};
}

void LinkSetup::adopt(const Hello& peer) {
  flow_.start_sending(peer.credits);
  pair_.set_peer_beacon({.address = peer.beacon_address, .size = 1, .key = peer.beacon_key});
}

}  // namespace bmi::ib
