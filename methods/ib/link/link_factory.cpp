#include "ib/link/link_factory.hpp"

#include <sched.h>

#include <base/fail.hpp>

#include "ib/connect/cm_connection.hpp"
#include "ib/connect/direct_connection.hpp"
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

LinkFactory::LinkFactory(const Options& options, const Sources& sources, LinkLists& lists, const RetiredLinks& retired)
    : options_(options),
      sources_(sources),
      lists_(lists),
      retired_(retired),
      numa_distances_(distances_from_caller()) {}

std::unique_ptr<IbLink> LinkFactory::make_link(Draft draft, Role role, const method::Passwords& passwords,
                                               method::DiallerId dialler) {
  const LinkTerms terms{.role = role,
                        .fabric = draft.port.fabric,
                        .gigabits = draft.port.gigabits,
                        .passwords = passwords,
                        .dialler = dialler,
                        .traffic_class = options_.traffic_class,
                        .service_level = options_.service_level};
  draft.info.device = draft.port.name;
  return std::make_unique<IbLink>(lists_, cache_, method::silence_limit(options_), terms,
                                  LinkPort{std::move(draft.adapter), draft.port.number}, std::move(draft.connection),
                                  std::move(draft.info));
}

method::RoutePlan LinkFactory::plan(std::span<const Address> remote) const {
  Targets targets;
  std::vector<method::RuledOut> malformed;
  for (const Address& address : remote) {
    if (!DirectAddress::is_meant_by(address.host)) {
      auto target = to_target(address);
      if (target) targets.by_ip.push_back(std::move(*target));
    } else if (const auto direct = DirectAddress::parse(address)) {
      targets.direct.push_back(*direct);
    } else {
      malformed.push_back({"", address, "it is not as a listener gives it; copy the whole address"});
    }
  }
  method::RoutePlan plan = plan_routes(sources_.ports.all(), targets, sources_.ports.selector(), numa_distances_);
  plan.ruled_out.insert(plan.ruled_out.begin(), malformed.begin(), malformed.end());
  return plan;
}

Result<std::unique_ptr<method::Link>> LinkFactory::dial(const method::Route& route, method::LinkEvents& events) {
  const auto port = std::ranges::find(sources_.ports.all(), route.device, &Port::name);
  if (port == sources_.ports.all().end()) return Error{Errc::unreachable, "the port has gone"};
  auto why = why_unusable(*port);
  if (why) return Error{Errc::unreachable, std::move(*why)};

  auto draft =
      DirectAddress::is_meant_by(route.remote.host) ? dial_direct(*port, route.remote) : dial_ip(*port, route.remote);
  TRY(draft);
  auto link = make_link(std::move(*draft), Role::dialler, route.passwords, route.dialler);
  link->set_events(events);
  TRY(link->connection().find_path());
  return std::unique_ptr<method::Link>(std::move(link));
}

Result<LinkFactory::Draft> LinkFactory::dial_ip(const Port& port, const Address& remote) {
  const Selector& selector = sources_.ports.selector();
  const auto target = to_target(remote);
  const base::InterfaceAddress* const source = target ? choose_source(port, *target, selector) : nullptr;
  if (source == nullptr) return Error{Errc::unreachable, "the port has lost its address"};
  if (!source->running) return Error{Errc::unreachable, "the port went down"};
  // Each such request holds a queue pair until the driver answers it, so they must not pile up on a dead route.
  if (retired_.has_request(port.name, to_address(target->ip))) {
    return Error{Errc::timed_out, "the last request for a connection has had no answer"};
  }

  auto adapter = sources_.ports.adapter_for(port);
  TRY(adapter);
  auto id = sources_.channel.create_id(port);
  TRY(id);
  const CmConnection::Ends ends{port.number, source->address, target->ip};
  auto connection = std::make_unique<CmConnection>(std::move(*id), (*adapter)->device(), ends, sources_.wakeup);
  return Draft{port,
               std::move(*adapter),
               std::move(connection),
               {.local = to_address(ends.local),
                .remote = to_address(ends.remote),
                .introduction_only = !selector.selects(port, *source)}};
}

Result<LinkFactory::Draft> LinkFactory::dial_direct(const Port& port, const Address& remote) {
  const auto target = DirectAddress::parse(remote);
  if (!target || !port.fabric_address || target->fabric() != port.fabric) {
    return Error{Errc::unreachable, "the port has lost its address"};
  }
  auto adapter = sources_.ports.adapter_for(port);
  TRY(adapter);
  const auto direct = sources_.direct.get(port, target->partition);
  TRY(direct);
  return Draft{port,
               std::move(*adapter),
               std::make_unique<DirectConnection>(*direct, *target),
               {.local = (*direct)->address().to_address(), .remote = remote}};
}

}  // namespace bmi::ib
