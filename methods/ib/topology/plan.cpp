#include "ib/topology/plan.hpp"

#include <fmt/format.h>

#include <cmath>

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

/// Why a port that works cannot dial an IP address.
std::optional<std::string> why_no_ip(const Port& port) {
  if (port.addresses.empty()) {
    return "the port has no IP address, so it joins only once the peer has been reached another way, such as tcp";
  }
  if (std::ranges::any_of(port.addresses, &base::InterfaceAddress::running)) return std::nullopt;
  return fmt::format("the port is down: {} is down or has no carrier; check its cable and `ip link`",
                     port.addresses.front().interface);
}

/// One queue pair carries about 200 Gbit/s, and stays on one member of a bond. Which member is partly chance, so each
/// gets two.
unsigned links_to_fill(const Port& port) {
  constexpr double gigabits_each = 200;
  const auto for_speed = static_cast<unsigned>(std::ceil(std::clamp(port.gigabits / gigabits_each, 1.0, 8.0)));
  const unsigned for_bond = port.bond_members > 1 ? 2 * port.bond_members : 1;
  return std::min(std::max(for_speed, for_bond), method::max_links_per_rail);
}

method::Route route_from(const Port& port, Address remote, method::Dialling dialling) {
  return {.device = port.name,
          .remote = std::move(remote),
          .gigabits = port.gigabits,
          .links = links_to_fill(port),
          .dialling = dialling};
}

class Planner {
 public:
  Planner(std::span<const Port> ports, const Targets& targets, const Selector& selector)
      : ports_(ports), targets_(targets.by_ip), direct_(targets.direct), selector_(selector) {}

  /// Ports come best first.
  void add(const Port& port) {
    // On InfiniBand a direct route is the better, as it needs neither ARP nor the subnet manager.
    const bool prefers_direct = port.fabric == Fabric::infiniband;
    std::vector<method::Route> routes = prefers_direct ? direct_routes(port) : ip_routes(port);
    std::ranges::move(prefers_direct ? ip_routes(port) : direct_routes(port), std::back_inserter(routes));
    if (routes.empty()) return;
    plan_.routes.push_back(std::move(routes.front()));
    std::move(routes.begin() + 1, routes.end(), std::back_inserter(spares_));
  }

  method::RoutePlan finish() && {
    std::ranges::move(spares_, std::back_inserter(plan_.routes));
    std::ranges::move(introductions_, std::back_inserter(plan_.routes));
    std::ranges::move(obvious_, std::back_inserter(plan_.ruled_out));
    return std::move(plan_);
  }

 private:
  std::vector<method::Route> ip_routes(const Port& port) {
    auto unusable = why_unusable(port);
    if (!unusable) unusable = why_no_ip(port);
    const auto dialling = port.fabric == Fabric::infiniband ? method::Dialling::costly : method::Dialling::ordinary;
    std::vector<method::Route> routes;
    for (const Target& target : targets_) {
      const auto* const source = choose_source(port, target, selector_);
      const bool leads = source != nullptr && leads_to(port, target);
      const bool selected = leads ? selector_.selects(port, *source) : selector_.selects(port);
      if (leads && !unusable) {
        method::Route route = route_from(port, target.address, dialling);
        route.introduction_only = !selected;
        (selected ? routes : introductions_).push_back(std::move(route));
        if (selected) continue;
      }

      std::string reason = "`devices` leaves it out";
      if (selected) reason = unusable.value_or(elsewhere(port, target, selector_));
      // Only the first few reasons are shown, so those that the reader can act on go first.
      const bool telling = leads || (selected && (port.addresses.empty() || selector_.is_inclusive()));
      (telling ? plan_.ruled_out : obvious_).push_back({port.name, target.address, std::move(reason)});
    }
    if (routes.empty()) return routes;
    // Ports that share a network take the peer's addresses in turn, or all would load its first port.
    const auto best = std::ranges::min_element(routes, {}, [&](const method::Route& route) {
      return std::ranges::count(plan_.routes, route.remote, &method::Route::remote);
    });
    std::rotate(routes.begin(), best, best + 1);
    return routes;
  }

  // Nothing that a host knows of its ports tells which share a fabric with the peer's, so every pair is a route. A
  // cluster's hosts tend to be cabled alike, so the Nth port tries the peer's Nth first. That also spreads the load.
  std::vector<method::Route> direct_routes(const Port& port) {
    std::vector<method::Route> routes;
    for (const DirectAddress& target : direct_) {
      if (target.fabric() != port.fabric) continue;
      // Where both ends of RoCE have addresses, the site's subnets say which ports belong together.
      if (target.has_ip && !port.addresses.empty()) continue;
      if (auto why = why_not_direct(port, target)) {
        (selector_.selects(port) ? plan_.ruled_out : obvious_).push_back({port.name, target.to_address(), *why});
      } else {
        routes.push_back(route_from(port, target.to_address(), method::Dialling::speculative));
      }
    }
    if (routes.empty()) return routes;
    const auto place =
        std::count_if(ports_.data(), &port, [&](const Port& other) { return other.fabric == port.fabric; });
    std::ranges::rotate(routes, routes.begin() + place % std::ssize(routes));
    return routes;
  }

  [[nodiscard]] std::optional<std::string> why_not_direct(const Port& port, const DirectAddress& target) const {
    if (!selector_.selects(port, target.partition)) return "`devices` leaves it out";
    if (auto why = why_unusable(port)) return why;
    if (!port.fabric_address) {
      return "the peer's port has no IP address, and this one lacks the IPv6 link-local address that stands in for one";
    }
    constexpr std::ptrdiff_t prefix_bytes = 8;
    const Gid& own = port.fabric_address->gid;
    if (std::equal(own.begin(), own.begin() + prefix_bytes, target.gid.begin())) return std::nullopt;
    return "the port is on another InfiniBand subnet";
  }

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
  std::span<const DirectAddress> direct_;
  const Selector& selector_;
  method::RoutePlan plan_;
  std::vector<method::Route> spares_;
  std::vector<method::Route> introductions_;
  std::vector<method::RuledOut> obvious_;
};

}  // namespace

std::optional<std::string> why_unusable(const Port& port) {
  if (!port.fault.empty()) return port.fault;
  if (port.fabric == Fabric::other) {
    return "the adapter is not InfiniBand, RoCE or iWARP, and has no reliable connections; on AWS's EFA, use tcp";
  }
  if (port.state == "init" || port.state == "armed") {
    return "the port has a link, but no subnet manager has brought it up; start opensm, or the switch's manager";
  }
  if (!port.is_active()) return "the port is down; check its cable, its switch port and `rdma link`";
  if (port.fabric_address) return std::nullopt;
  if (!port.addresses.empty()) return why_no_ip(port);
  if (port.fabric == Fabric::infiniband) return "the subnet manager has given the port no LID";
  if (port.interfaces.empty()) return "the port has no network interface that is up in this network namespace";
  return fmt::format("the port has no IP address; give {} one", port.interfaces.front());
}

const base::InterfaceAddress* choose_source(const Port& port, const Target& target, const Selector& selector) {
  const auto merit = [&](const base::InterfaceAddress& own) {
    return std::tuple(own.address.family() == target.ip.family(), is_on_link(own, target), own.running,
                      selector.selects(port, own), target.routed_from && own.address.same_host(*target.routed_from));
  };
  const auto best = std::ranges::max_element(port.addresses, {}, merit);
  return best != port.addresses.end() && best->address.family() == target.ip.family() ? &*best : nullptr;
}

method::RoutePlan plan_routes(std::span<const Port> ports, const Targets& targets, const Selector& selector,
                              std::span<const int> numa_distances) {
  const auto cost = [&](const Port* port) {
    constexpr int local = 10;  // The distance of a node from itself.
    const auto node = static_cast<std::size_t>(port->numa_node);
    const auto much_faster_ports = std::ranges::count_if(ports, [&](const Port& other) {
      return other.fabric == port->fabric && other.is_active() && selector.selects(other) &&
             method::is_much_faster(other.gigabits, port->gigabits);
    });
    return std::tuple(much_faster_ports, node < numa_distances.size() ? numa_distances[node] : local, -port->gigabits);
  };
  std::vector<const Port*> ranked;
  for (const Port& port : ports) ranked.insert(std::ranges::upper_bound(ranked, cost(&port), {}, cost), &port);
  Planner planner(ports, targets, selector);
  for (const Port* port : ranked) planner.add(*port);
  method::RoutePlan plan = std::move(planner).finish();
  const auto rule_out = [&](Address address, const char* why) {
    plan.ruled_out.push_back({"", std::move(address), ports.empty() ? "every HCA has been removed" : why});
  };
  for (const Target& target : ports.empty() ? targets.by_ip : std::span<const Target>{}) rule_out(target.address, "");
  for (const DirectAddress& target : targets.direct) {
    const bool is_foreign = !target.has_ip && std::ranges::count(ports, target.fabric(), &Port::fabric) == 0;
    if (is_foreign) rule_out(target.to_address(), "this host has no port of that kind");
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
