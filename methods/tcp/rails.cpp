#include "tcp/rails.hpp"

#include <base/fail.hpp>
#include <base/text.hpp>

#include "tcp/routing.hpp"

namespace bmi::tcp {
namespace {

using base::InterfaceAddress;
using base::SocketAddress;
using SourceState = Rails::Source::State;

/// Puts faster items first. Equals keep their order, and one whose speed is unknown keeps its place.
template <class Item, class Speed>
void sort_by_speed(std::vector<Item>& items, const Speed& gigabits_of) {
  std::multimap<double, Item, std::greater<>> known;
  for (const Item& item : items) {
    if (const double gigabits = gigabits_of(item); gigabits > 0) known.emplace(gigabits, item);
  }
  auto next = known.begin();
  for (Item& item : items) {
    if (gigabits_of(item) <= 0) continue;
    item = std::move(next->second);
    ++next;
  }
}

bool is_on_link(const InterfaceAddress& own, const SocketAddress& target) {
  return own.address.same_subnet(target, own.prefix_bits);
}

/// The core takes the first route of each interface. Those that share a subnet get the peer's addresses in turn, or
/// all would load its first port.
void spread_over_remotes(std::vector<method::Route>& routes) {
  std::vector<std::string> devices;
  std::vector<Address> taken;
  for (auto first = routes.begin(); first != routes.end(); ++first) {
    if (first->introduction_only || std::ranges::count(devices, first->device) > 0) continue;
    const auto is_free = [&](const method::Route& route) {
      return route.device == first->device && !route.introduction_only && std::ranges::count(taken, route.remote) == 0;
    };
    const auto free = std::find_if(first, routes.end(), is_free);
    if (free != routes.end()) std::iter_swap(first, free);
    devices.push_back(first->device);
    taken.push_back(first->remote);
  }
}

}  // namespace

Result<Rails> Rails::open(const Options& options) {
  if (base::trim(options.interfaces).empty()) return Rails(std::nullopt);
  auto selection = base::DeviceList::parse_interfaces(options.interfaces);
  if (!selection) return base::fail(selection.error().code, "interfaces: {}", selection.error().message);
  return Rails(*std::move(selection));
}

// ---- The host ----

void Rails::tick(Clock::time_point now) {
  constexpr std::chrono::seconds capacity_lifetime{10};
  are_addresses_fresh_ = false;
  if (now < capacities_expire_) return;
  capacities_.clear();
  capacities_expire_ = now + capacity_lifetime;
}

const std::vector<InterfaceAddress>& Rails::addresses() {
  if (are_addresses_fresh_) return addresses_;
  // None at all means that they could not be read, as when descriptors run out. Peers must not be told that they have
  // gone.
  std::vector<InterfaceAddress> found = base::interface_addresses();
  if (!found.empty()) addresses_ = std::move(found);
  are_addresses_fresh_ = true;
  return addresses_;
}

const InterfaceAddress* Rails::find_own(const SocketAddress& address) {
  const auto& all = addresses();
  const auto found = std::ranges::find_if(all, [&](const auto& own) { return own.address.same_host(address); });
  return found == all.end() ? nullptr : &*found;
}

bool Rails::selects(const InterfaceAddress& own) const {
  return !selection_ || own.address.is_loopback() || selection_->selects(own);
}

bool Rails::selects(const SocketAddress& local, const SocketAddress& remote) {
  if (!selection_ || remote.is_loopback() || find_own(remote) != nullptr) return true;
  if (find_own(local) == nullptr) are_addresses_fresh_ = false;  // It may have come since the last tick.
  const InterfaceAddress* const own = find_own(local);
  return selects(own != nullptr ? *own : InterfaceAddress{"", local});
}

std::string Rails::device_for(const SocketAddress& local, const SocketAddress& remote) {
  if (remote.is_loopback() || find_own(remote) != nullptr) return std::string(loopback_rail);
  const auto* const own = find_own(local);
  return own != nullptr ? own->interface : local.host();
}

Capacity Rails::capacity_of(const std::string& device) {
  if (device == loopback_rail) return {};
  auto known = capacities_.find(device);
  if (known == capacities_.end()) known = capacities_.emplace(device, read_capacity(device)).first;
  return known->second;
}

void Rails::sort_fastest_first(std::vector<Address>& own) {
  sort_by_speed(own, [&](const Address& address) {
    const auto ip = SocketAddress::parse(address.host);
    const auto* const found = ip ? find_own(*ip) : nullptr;
    return found != nullptr && found->running ? capacity_of(found->interface).gigabits : 0;
  });
}

// ---- The ways to a peer ----

std::optional<Rails::Source> Rails::routed_source_for(const SocketAddress& target) {
  const auto address = base::source_for(target);
  if (!address) return std::nullopt;
  const bool is_selected = selects(*address, target);
  Source source{device_for(*address, target), *address, is_selected ? SourceState::usable : SourceState::left_out};
  const InterfaceAddress* const own = find_own(*address);
  if (source.device != loopback_rail && own != nullptr && !own->running) source.state = SourceState::down;
  return source;
}

std::vector<InterfaceAddress> Rails::candidates_for(const SocketAddress& target) {
  if (target.is_loopback() || target.is_link_local() || find_own(target) != nullptr) return {};
  const auto is_neighbour = [&](const InterfaceAddress& own) { return is_on_link(own, target); };
  // A rail may have a router of its own, but that is looked for only where the user has asked for the rail.
  const bool may_be_routed = selection_ && std::ranges::none_of(addresses(), is_neighbour);
  std::vector<InterfaceAddress> candidates;
  for (const InterfaceAddress& own : addresses()) {
    const bool is_of_use = own.running && own.address.family() == target.family() && !own.address.is_loopback() &&
                           !own.address.is_link_local();
    if (is_of_use && selects(own) && (may_be_routed || is_neighbour(own))) candidates.push_back(own);
  }
  return candidates;
}

std::vector<Rails::Source> Rails::sources_for(const SocketAddress& target) {
  std::vector<Source> sources;
  if (auto routed = routed_source_for(target)) sources.push_back(*std::move(routed));
  const auto is_usable = [](const Source& source) { return source.state == SourceState::usable; };
  const auto is_covered = [&](const InterfaceAddress& own) {
    return std::ranges::any_of(sources,
                               [&](const Source& one) { return one.device == own.interface && is_usable(one); });
  };
  const auto add = [&](const InterfaceAddress& own, bool overrides_routing) {
    // A subnet may select only one of an interface's addresses.
    std::erase_if(sources, [&](const Source& source) { return source.device == own.interface; });
    sources.push_back({own.interface, own.address, SourceState::usable, overrides_routing});
  };

  const std::vector<InterfaceAddress> candidates = candidates_for(target);
  for (const InterfaceAddress& own : candidates) {
    if (!is_covered(own) && leaves_by_own_interface(own, target)) add(own, false);
  }
  if (!selection_ || std::ranges::any_of(sources, is_usable)) return sources;
  // The last resort, since a socket that is tied to an interface misses what ARP sends to the subnet's other port.
  for (const InterfaceAddress& own : candidates) {
    if (!is_covered(own) && is_on_link(own, target)) add(own, true);
  }
  return sources;
}

std::optional<Rails::Source> Rails::source_on(const std::string& device, const SocketAddress& target) {
  std::vector<Source> sources = sources_for(target);
  const auto found = std::ranges::find(sources, device, &Source::device);
  return found == sources.end() ? std::nullopt : std::optional(std::move(*found));
}

method::RoutePlan Rails::plan(std::span<const Address> remote) {
  method::RoutePlan plan;
  bool has_loopback = false;
  for (const Address& address : remote) {
    const auto target = SocketAddress::parse(address.host, *address.port);
    const std::vector<Source> sources = target ? sources_for(*target) : std::vector<Source>{};
    if (sources.empty()) {
      const bool lacks_descriptor = target && !base::source_for(*target) && (errno == EMFILE || errno == ENFILE);
      plan.ruled_out.push_back(
          {"", address, lacks_descriptor ? "too many files are open (ulimit -n)" : "this host has no route to it"});
      continue;
    }
    for (const Source& source : sources) {
      if (source.state == SourceState::down) {
        plan.ruled_out.push_back({source.device, address, "the interface is down, or has no carrier"});
        continue;
      }
      // This host's other addresses add nothing.
      if (source.device == loopback_rail && !target->is_loopback() && has_loopback) continue;
      const bool is_left_out = source.state == SourceState::left_out;
      if (is_left_out) plan.ruled_out.push_back({source.device, address, std::string(left_out_reason)});
      const Capacity capacity = capacity_of(source.device);
      plan.routes.push_back({.device = source.device,
                             .remote = address,
                             .introduction_only = is_left_out,
                             .gigabits = capacity.gigabits,
                             .links = capacity.streams});
    }
    has_loopback = has_loopback || target->is_loopback();
  }
  sort_by_speed(plan.routes, [](const method::Route& route) { return route.gigabits; });
  spread_over_remotes(plan.routes);
  return plan;
}

}  // namespace bmi::tcp
