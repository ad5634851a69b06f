#include "ib/connect/listeners.hpp"

#include <base/fail.hpp>
#include <base/text.hpp>

#include "ib/topology/plan.hpp"

namespace bmi::ib {
namespace {

constexpr int waiting_requests = 1024;
/// A port number that is free on one address may be taken on another, or by TCP under iWARP.
constexpr int picks_of_a_port = 8;

}  // namespace

Result<void> Listeners::listen(const Address& address) {
  Wish asked{base::SocketAddress::parse(address.host), *address.port};
  if (asked.host && asked.host->is_wildcard()) asked.host.reset();
  const auto has_it = [&](const Port& port) { return port.find(*asked.host) != nullptr; };
  if (asked.host && std::ranges::none_of(ports_.all(), has_it)) {
    return base::fail(Errc::invalid_argument, "cannot listen on {}: no RDMA port has that address; this host has {}",
                      to_string(address), base::printable(describe_ports(ports_.all())));
  }
  for (int pick = 1;; ++pick) {
    const std::size_t before = bound_.size();
    Wish wish = asked;
    auto outcome = fulfil(wish);
    // `*` passes over a port that does not work, as it would over one that is not there yet.
    if (outcome || (!wish.host && outcome.error().code != Errc::address_in_use)) {
      wishes_.push_back(wish);
      if (!outcome) failure_ = outcome.error().message;
      return {};
    }
    bound_.resize(before);
    if (asked.port != 0 || outcome.error().code != Errc::address_in_use || pick == picks_of_a_port) return outcome;
  }
}

Result<void> Listeners::fulfil(Wish& wish) {
  Result<void> outcome;
  for (const Port& port : ports_.all()) {
    for (const auto& own : port.addresses) {
      if (!(wish.host ? own.address.same_host(*wish.host) : ports_.selector().selects(port, own))) continue;
      const auto bound = bind(port, own.address, wish);
      if (!bound && (outcome || bound.error().code == Errc::address_in_use)) outcome = bound;
    }
  }
  return outcome;
}

Result<void> Listeners::bind(const Port& port, const base::SocketAddress& address, Wish& wish) {
  const auto is_it = [&](const Bound& bound) {
    return bound.address.same_host(address) && bound.address.port() == wish.port;
  };
  if (std::ranges::any_of(bound_, is_it)) return {};
  const base::SocketAddress wanted = address.with_port(wish.port);
  if (const auto adapter = ports_.adapter_for(port); !adapter) {
    return base::fail(adapter.error().code, "cannot listen on {}: {}", to_string(to_address(wanted)),
                      adapter.error().message);
  }
  rdma_cm_id* made = nullptr;
  const bool exists = rdma_create_id(channel_, &made, nullptr, RDMA_PS_TCP) == 0;
  Owned<rdma_cm_id> id(made);
  if (!exists || rdma_bind_addr(made, const_cast<sockaddr*>(wanted.get())) != 0 ||
      rdma_listen(made, waiting_requests) != 0) {
    const int error = errno;
    return base::fail_errno(error, "cannot listen on {}", to_string(to_address(wanted)));
  }
  wish.port = ntohs(rdma_get_src_port(made));
  bound_.push_back({address.with_port(wish.port), port.device, std::move(id)});
  return {};
}

std::vector<Address> Listeners::addresses() const {
  std::vector<Address> all;
  all.reserve(bound_.size());
  for (const Bound& bound : bound_) all.push_back(to_address(bound.address));
  return all;
}

void Listeners::follow() {
  std::erase_if(bound_, [&](const Bound& bound) {
    return std::ranges::none_of(ports_.all(), [&](const Port& port) {
      return port.device == bound.device && port.fault.empty() && port.find(bound.address) != nullptr;
    });
  });
  // An address can be bound only once its GID is in the port's table. The ports are then read again.
  failure_.clear();
  for (Wish& wish : wishes_) {
    if (const auto outcome = fulfil(wish); !outcome) failure_ = outcome.error().message;
  }
  retry_at_ = Clock::now() + std::chrono::seconds(2);
}

void Listeners::tick(Clock::time_point now) {
  if (failure_.empty()) return warned_of_.clear();
  if (now < retry_at_) return;
  follow();
  if (std::exchange(warned_of_, failure_) != failure_ && !failure_.empty()) ports_.log(LogLevel::warning, failure_);
}

std::optional<DeviceId> Listeners::drop(const rdma_cm_id* id) {
  const auto found = std::ranges::find_if(bound_, [&](const Bound& bound) { return bound.id.get() == id; });
  if (found == bound_.end()) return std::nullopt;
  DeviceId device = found->device;
  bound_.erase(found);
  return device;
}

}  // namespace bmi::ib
