#include "ib/topology/plan.hpp"

#include <fmt/format.h>

namespace bmi::ib {
namespace {

bool is_on_link(const base::InterfaceAddress& own, const Target& target) {
  return own.address.same_subnet(target.ip, own.prefix_bits);
}

bool is_on_link(const Port& port, const Target& target) {
  return std::ranges::any_of(port.addresses, [&](const auto& own) { return is_on_link(own, target); });
}

/// The reason for a pair whose port works, but does not lead to the target.
std::string elsewhere(const Port& port, const Target& target, const Selector& selector) {
  if (target.ip.is_loopback() || target.ip.is_link_local()) {
    return "RDMA cannot use a loopback or link-local address; give the address of one of the peer's HCAs";
  }
  return fmt::format("the port is on another network ({}){}", describe_addresses(port),
                     selector.is_inclusive() ? "; choose a port on the peer's network in `devices`"
                                             : "; if a router joins the two, name the port in `devices`");
}

class Planner {
 public:
  Planner(std::span<const Port> ports, std::span<const Target> targets, const Selector& selector)
      : ports_(ports), targets_(targets), selector_(selector) {}

  /// Ports come best first.
  void add(const Port& port) {
    const auto unusable = why_unusable(port);
    std::vector<method::Route> routes;
    for (const Target& target : targets_) {
      const auto* const source = choose_source(port, target, selector_);
      const bool leads = source != nullptr && leads_to(port, target);
      const bool selected = leads ? selector_.selects(port, *source) : selector_.selects(port);
      if (leads && !unusable) (selected ? routes : introductions_).push_back({port.name, target.address, !selected});
      if (leads && !unusable && selected) continue;

      std::string reason = "`devices` leaves it out";
      if (selected) reason = unusable.value_or(elsewhere(port, target, selector_));
      // Only the first few reasons are shown, so those that the reader can act on go first.
      const bool telling = leads || (selected && (port.addresses.empty() || selector_.is_inclusive()));
      (telling ? plan_.ruled_out : obvious_).push_back({port.name, target.address, std::move(reason)});
    }
    if (routes.empty()) return;
    // Ports that share a network take the peer's addresses in turn, or all would load its first port.
    const auto best = std::ranges::min_element(routes, {}, [&](const method::Route& route) {
      return std::ranges::count(plan_.routes, route.remote, &method::Route::remote);
    });
    plan_.routes.push_back(*best);
    routes.erase(best);
    std::ranges::move(routes, std::back_inserter(spares_));
  }

  method::RoutePlan finish() && {
    std::ranges::move(spares_, std::back_inserter(plan_.routes));
    std::ranges::move(introductions_, std::back_inserter(plan_.routes));
    std::ranges::move(obvious_, std::back_inserter(plan_.ruled_out));
    return std::move(plan_);
  }

 private:
  [[nodiscard]] bool leads_to(const Port& port, const Target& target) const {
    if (target.ip.is_loopback() || target.ip.is_link_local()) return false;
    if (is_on_link(port, target)) return true;
    if (std::ranges::any_of(ports_, [&](const Port& other) { return is_on_link(other, target); })) return false;
    if (target.routed_from && port.find(*target.routed_from) != nullptr) return true;
    // Routes that depend on the source do not show here, so a port that was asked for is tried.
    return selector_.is_inclusive() && selector_.selects(port) &&
           std::ranges::none_of(targets_, [&](const Target& other) { return is_on_link(port, other); });
  }

  std::span<const Port> ports_;
  std::span<const Target> targets_;
  const Selector& selector_;
  method::RoutePlan plan_;
  std::vector<method::Route> spares_;
  std::vector<method::Route> introductions_;
  std::vector<method::RuledOut> obvious_;
};

}  // namespace

std::optional<std::string> why_unusable(const Port& port) {
  if (!port.fault.empty()) return port.fault;
  if (port.state == "init" || port.state == "armed") {
    return "the port has a link, but no subnet manager has brought it up; start opensm, or the switch's manager";
  }
  if (!port.is_active()) return "the port is down; check its cable, its switch port and `rdma link`";
  if (port.interfaces.empty()) {
    return port.fabric == Fabric::infiniband
               ? "the port has no IPoIB interface, and so no IP address; load ib_ipoib and give it one"
               : "the port has no network interface that is up in this network namespace";
  }
  if (port.addresses.empty()) return fmt::format("the port has no IP address; give {} one", port.interfaces.front());
  if (std::ranges::none_of(port.addresses, &base::InterfaceAddress::running)) {
    return fmt::format("the port is down: {} is down or has no carrier; check its cable and `ip link`",
                       port.addresses.front().interface);
  }
  return std::nullopt;
}

const base::InterfaceAddress* choose_source(const Port& port, const Target& target, const Selector& selector) {
  const auto merit = [&](const base::InterfaceAddress& own) {
    return std::tuple(own.address.family() == target.ip.family(), is_on_link(own, target), own.running,
                      selector.selects(port, own), target.routed_from && own.address.same_host(*target.routed_from));
  };
  const auto best = std::ranges::max_element(port.addresses, {}, merit);
  return best != port.addresses.end() && best->address.family() == target.ip.family() ? &*best : nullptr;
}

method::RoutePlan plan_routes(std::span<const Port> ports, std::span<const Target> targets, const Selector& selector,
                              std::span<const int> numa_distances) {
  const auto cost = [&](const Port* port) {
    constexpr int local = 10;  // The distance of a node from itself.
    const auto node = static_cast<std::size_t>(port->numa_node);
    return std::pair(node < numa_distances.size() ? numa_distances[node] : local, -port->gigabits);
  };
  std::vector<const Port*> ranked;
  for (const Port& port : ports) ranked.insert(std::ranges::upper_bound(ranked, cost(&port), {}, cost), &port);
  Planner planner(ports, targets, selector);
  for (const Port* port : ranked) planner.add(*port);
  method::RoutePlan plan = std::move(planner).finish();
  if (ports.empty()) {
    for (const Target& target : targets) plan.ruled_out.push_back({"", target.address, "every HCA has been removed"});
  }
  return plan;
}

std::string describe_addresses(const Port& port) {
  std::string text;
  for (const auto& own : port.addresses) {
    text += fmt::format("{}{}/{}", text.empty() ? "" : " ", own.address.host(), own.prefix_bits);
  }
  return text;
}

std::string describe_ports(std::span<const Port> ports) {
  std::vector<std::string> items;
  for (const Port& port : ports) {
    std::vector<std::string> facts = port.interfaces;
    facts.push_back(port.addresses.empty() ? "no address" : describe_addresses(port));
    if (!port.is_active()) facts.push_back(port.state);
    items.push_back(fmt::format("{} ({})", port.name, fmt::join(facts, ", ")));
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

}  // namespace bmi::ib
