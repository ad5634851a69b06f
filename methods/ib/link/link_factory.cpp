#include "ib/link/link_factory.hpp"

#include <sched.h>

#include <base/fail.hpp>
#include <base/user_files.hpp>

#include "ib/connect/listeners.hpp"
#include "ib/topology/inventory.hpp"
#include "ib/topology/plan.hpp"

namespace bmi::ib {
namespace {

std::vector<int> distances_from_caller() {
  unsigned node = 0;
  getcpu(nullptr, &node);
  return numa_distances("/sys", node);
}

std::optional<Target> to_target(const Address& address) {
  const auto ip = base::SocketAddress::parse(address.host, *address.port);
  if (!ip) return std::nullopt;
  return Target{address, *ip, base::source_for(*ip)};
}

}  // namespace

LinkFactory::LinkFactory(const Options& options, Ports& ports, rdma_event_channel* channel, LinkLists& lists,
                         const RetiredLinks& retired, const LinkSettings& settings)
    : options_(options),
      ports_(ports),
      channel_(channel),
      lists_(lists),
      retired_(retired),
      settings_(settings),
      numa_distances_(distances_from_caller()) {}

std::unique_ptr<IbLink> LinkFactory::make_link(Role role, const Port& port, const base::InterfaceAddress& own,
                                               Endpoints endpoints, Owned<rdma_cm_id> id) {
  method::LinkInfo info{.device = port.name,
                        .local = to_address(endpoints.local),
                        .remote = to_address(endpoints.remote),
                        .introduction_only = !ports_.selector().selects(port, own)};
  return std::make_unique<IbLink>(lists_, settings_, role, std::move(endpoints), std::move(id), std::move(info));
}

// ---- Dialling ----

method::RoutePlan LinkFactory::plan(std::span<const Address> remote) const {
  std::vector<Target> targets;
  for (const Address& address : remote) {
    auto target = to_target(address);
    if (target) targets.push_back(std::move(*target));
  }
  return plan_routes(ports_.all(), targets, ports_.selector(), numa_distances_);
}

Result<std::unique_ptr<method::Link>> LinkFactory::dial(const method::Route& route, method::LinkEvents& events) {
  const auto target = to_target(route.remote);
  const auto port = std::ranges::find(ports_.all(), route.device, &Port::name);
  const base::InterfaceAddress* source = nullptr;
  if (target && port != ports_.all().end()) source = choose_source(*port, *target, ports_.selector());
  if (source == nullptr) return Error{Errc::unreachable, "the port has gone, or has lost its address"};
  auto why = why_unusable(*port);
  if (why) return Error{Errc::unreachable, std::move(*why)};
  // Each such request holds a queue pair until the driver answers it, so they must not pile up on a dead route.
  if (retired_.has_request(port->name, to_address(target->ip))) {
    return Error{Errc::timed_out, "the last request for a connection has had no answer"};
  }

  auto adapter = ports_.adapter_for(*port);
  TRY(adapter);
  rdma_cm_id* created = nullptr;
  const int status = rdma_create_id(channel_, &created, nullptr, RDMA_PS_TCP);
  if (status != 0) return base::fail_errno(errno, "cannot make a connection id");
  Owned<rdma_cm_id> id(created);

  Endpoints endpoints{std::move(*adapter), port->number, source->address, target->ip};
  auto link = make_link(Role::dialler, *port, *source, std::move(endpoints), std::move(id));
  link->set_events(events);
  TRY(link->dial(route.passwords));
  return std::unique_ptr<method::Link>(std::move(link));
}

// ---- Accepting ----

void LinkFactory::on_request(const CmEvent& request, method::Acceptor& acceptor) {
  const auto accepted = accept(request, acceptor);
  if (!accepted) log_rejection(accepted.error());
}

Result<void> LinkFactory::accept(const CmEvent& request, method::Acceptor& acceptor) {
  Owned<rdma_cm_id> id(request.id);
  const auto offer = parse_hello(request.private_data);
  if (!offer) {
    reject(id.get(), Refusal::version);
    return offer.error();
  }

  const auto local = base::SocketAddress::from(rdma_get_local_addr(id.get()));
  const auto remote = base::SocketAddress::from(rdma_get_peer_addr(id.get()));
  const auto port = std::ranges::find_if(
      ports_.all(), [&](const Port& candidate) { return is_bound_to(*id, candidate.device, candidate.number); });
  const base::InterfaceAddress* own = nullptr;
  if (local && remote && port != ports_.all().end()) own = port->find(*local);
  if (own == nullptr) {
    reject(id.get(), Refusal::wrong_port);
    return Error{Errc::unreachable, "it came in on a port that does not have the address dialled; see arp_ignore"};
  }

  // A connected peer can try RDMA keys, so this comes before it has a queue pair.
  const method::Passwords passwords = acceptor.passwords(to_address(*local));
  const auto known = check_password(*offer, passwords.dialler);
  if (!known) {
    reject(id.get(), Refusal::secret);
    return base::fail(known.error().code, "{}: {}; {}", remote->host(), known.error().message,
                      base::secret_advice(options_.secret_file));
  }

  auto adapter = ports_.adapter_for(*port);
  if (!adapter) {
    reject(id.get(), Refusal::resources);
    return adapter.error();
  }
  Endpoints endpoints{std::move(*adapter), port->number, *local, *remote};
  auto link = make_link(Role::listener, *port, *own, std::move(endpoints), std::move(id));
  TRY(link->accept(*offer, passwords));
  IbLink& accepted = *link;
  method::LinkEvents& events = acceptor.accept(std::move(link));
  accepted.set_events(events);
  return {};
}

void LinkFactory::log_rejection(const Error& why) {
  if (!options_.log) return;
  // A dialler that has given up meanwhile is no news, and nor is one that keeps being refused.
  const auto now = Clock::now();
  const bool warn = why.code != Errc::system && why.code != Errc::protocol && now >= next_warning_at_;
  if (warn) next_warning_at_ = now + std::chrono::seconds(10);
  options_.log(warn ? LogLevel::warning : LogLevel::debug, "turned away an ib connection: " + why.message);
}

}  // namespace bmi::ib
