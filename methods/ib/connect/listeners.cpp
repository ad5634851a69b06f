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
  if (DirectAddress::is_meant_by(address.host)) {
    return base::fail(Errc::invalid_argument,
                      "cannot listen on {}: such an address is made anew by each listener; listen on ib://* and name "
                      "the port in `devices`",
                      to_string(address));
  }
  Wish asked{base::SocketAddress::parse(address.host), *address.port};
  if (asked.host && asked.host->is_wildcard()) asked.host.reset();
  const auto has_it = [&](const Port& port) { return port.find(*asked.host) != nullptr; };
  // Not a mistake in the address: an interface may get it later.
  if (asked.host && std::ranges::none_of(ports_.all(), has_it)) {
    return base::fail(Errc::unreachable, "cannot listen on {}: no RDMA port has that address; this host has {}",
                      to_string(address), base::printable(describe_ports(ports_.all())));
  }
  for (int pick = 1;; ++pick) {
    const std::size_t before = bound_.size();
    Wish wish = asked;
    auto outcome = bind_all(wish);
    // `*` passes over a port that does not work, as it would over one that is not there yet.
    if (outcome || (!wish.host && outcome.error().code != Errc::address_in_use)) {
      wishes_.push_back(wish);
      if (!outcome) failure_ = outcome.error().message;
      offer_ports();
      return {};
    }
    bound_.resize(before);
    if (asked.port != 0 || outcome.error().code != Errc::address_in_use || pick == picks_of_a_port) return outcome;
  }
}

// ---- IP addresses ----

// If no selected port has an IP address, a peer's first contact must come in on another.
bool Listeners::needs_introductions() const {
  return std::ranges::none_of(ports_.all(),
                              [&](const Port& port) {
                                return std::ranges::any_of(port.addresses, [&](const auto& own) {
                                  return ports_.selector().selects(port, own);
                                });
                              }) &&
         std::ranges::any_of(ports_.all(),
                             [&](const Port& port) { return port.fabric_address && ports_.selector().selects(port); });
}

Result<void> Listeners::bind_all(Wish& wish) {
  const bool takes_all = needs_introductions();
  Result<void> outcome;
  for (const Port& port : ports_.all()) {
    for (const auto& own : port.addresses) {
      if (!(wish.host ? own.address.same_host(*wish.host) : takes_all || ports_.selector().selects(port, own)))
        continue;
      const auto bound = bind(port, own.address, wish);
      // Several ports may show one address, and one that serves it is enough.
      if (bound && wish.host) return {};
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
  auto id = channel_.create_id(port);
  if (!id)
    return base::fail(id.error().code, "cannot listen on {}: {}", to_string(to_address(wanted)), id.error().message);
  rdma_cm_id* const made = id->get();
  if (rdma_bind_addr(made, const_cast<sockaddr*>(wanted.get())) != 0 || rdma_listen(made, waiting_requests) != 0) {
    const int error = errno;
    return base::fail_errno(error, "cannot listen on {}", to_string(to_address(wanted)));
  }
  wish.port = ntohs(rdma_get_src_port(made));
  bound_.push_back({address.with_port(wish.port), port.device, std::move(*id)});
  return {};
}

// ---- Ports ----

std::optional<Partition> Listeners::partition_to_offer(const Wish& wish, const Port& port) const {
  const Selector& selector = ports_.selector();
  if (wish.host) {
    // On RoCE the address may be a VLAN's, and the link-local one would open the listener to another network.
    const auto* const own = port.fabric == Fabric::infiniband ? port.find(*wish.host) : nullptr;
    if (own == nullptr || !selector.selects(port, *own)) return std::nullopt;
    return port.partition_for(*own);
  }
  // The site's traffic between hosts belongs in the partition where it has put their addresses.
  const auto own = std::ranges::find_if(port.addresses, [&](const auto& one) { return selector.selects(port, one); });
  const Partition partition = own != port.addresses.end() ? port.partition_for(*own) : port.first_partition;
  return selector.selects(port, partition) ? std::optional(partition) : std::nullopt;
}

void Listeners::offer_ports() {
  std::vector<std::shared_ptr<DirectPort>> offered;
  for (const Port& port : ports_.all()) {
    for (const Wish& wish : wishes_) {
      const auto partition = partition_to_offer(wish, port);
      if (!partition) continue;
      Result<std::shared_ptr<DirectPort>> direct = direct_.find(port, *partition);
      if (port.fabric_address && port.is_active()) direct = direct_.get(port, *partition);
      // On RoCE few peers need this of a port that has an IP address.
      if (!direct && (port.addresses.empty() || port.fabric == Fabric::infiniband)) {
        failure_ = fmt::format("cannot listen on {}: {}", port.name, direct.error().message);
      }
      if (direct && *direct != nullptr && std::ranges::count(offered, *direct) == 0) offered.push_back(*direct);
    }
  }
  for (const auto& direct : offered_) direct->set_listening(false);
  offered_ = std::move(offered);
  for (const auto& direct : offered_) direct->set_listening(true);
}

// ---- Both ----

std::vector<Address> Listeners::list(bool all_direct) const {
  std::vector<Address> all;
  all.reserve(bound_.size() + offered_.size());
  for (const Bound& bound : bound_) all.push_back(to_address(bound.address));
  for (const auto& direct : offered_) {
    const Port* const port = ports_.find(direct->device().id(), direct->number());
    if (all_direct || (port != nullptr && port->addresses.empty())) all.push_back(direct->address().to_address());
  }
  return all;
}

std::vector<Address> Listeners::addresses() const { return list(false); }
std::vector<Address> Listeners::advertised() const { return list(true); }

void Listeners::follow() {
  std::erase_if(bound_, [&](const Bound& bound) {
    return std::ranges::none_of(ports_.all(), [&](const Port& port) {
      return port.device == bound.device && port.fault.empty() && port.find(bound.address) != nullptr;
    });
  });
  // An address can be bound only once its GID is in the port's table. The ports are then read again.
  failure_.clear();
  for (Wish& wish : wishes_) {
    if (const auto outcome = bind_all(wish); !outcome) failure_ = outcome.error().message;
  }
  offer_ports();
  retry_at_ = Clock::now() + std::chrono::seconds(2);
}

void Listeners::tick(Clock::time_point now) {
  if (failure_.empty()) return warned_of_.clear();
  if (now < retry_at_) return;
  follow();
  const bool is_new = !failure_.empty() && failure_ != warned_of_;
  warned_of_ = failure_;
  if (is_new) ports_.log(LogLevel::warning, failure_);
}

std::optional<DeviceId> Listeners::drop(const rdma_cm_id* id) {
  const auto found = std::ranges::find_if(bound_, [&](const Bound& bound) { return bound.id.get() == id; });
  if (found == bound_.end()) return std::nullopt;
  DeviceId device = found->device;
  bound_.erase(found);
  return device;
}

}  // namespace bmi::ib
