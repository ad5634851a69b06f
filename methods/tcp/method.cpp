#include "tcp/method.hpp"

#include <netinet/tcp.h>

#include <base/text.hpp>

namespace bmi::tcp {
namespace {

using base::SocketAddress;

Address to_address(const SocketAddress& address) { return {"tcp", address.host(), address.port()}; }

/// `query` is getsockname or getpeername.
std::optional<SocketAddress> end_of(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* const any = reinterpret_cast<sockaddr*>(&storage);
  return query(socket, any, &length) == 0 ? SocketAddress::from(any) : std::nullopt;
}

/// Accepted sockets inherit it from their listener, which also marks its answer to a SYN.
bool set_traffic_class(int socket, int family, int value) {
  // An IPv6 socket needs both, as it sends IPv4 packets to an IPv4 peer.
  if (setsockopt(socket, IPPROTO_IP, IP_TOS, &value, sizeof value) != 0) return false;
  return family != AF_INET6 || setsockopt(socket, IPPROTO_IPV6, IPV6_TCLASS, &value, sizeof value) == 0;
}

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

/// Whatever is not a hello goes to some context as it is, to be refused there.
std::optional<method::DiallerId> find_dialler(const method::Dispatcher& dispatcher, ConstBytes first) {
  UnitHeader header{};
  if (first.size() < sizeof header) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), first.data(), sizeof header);
  const ConstBytes frame = first.subspan(sizeof header);
  const bool is_cut_short = frame.size() < std::min(header.size(), method::Dispatcher::naming_bytes);
  if (header.kind() == UnitKind::frame && is_cut_short) return std::nullopt;
  return dispatcher.dialler_of(frame);
}

}  // namespace

Result<void> Method::open() {
  if (!hub_.options.tcp_congestion.empty()) TRY(make_socket(AF_INET));
  return hub_.sockets.open();
}

Result<base::Descriptor> Method::make_socket(int family) const {
  auto made = base::private_descriptor(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made) return base::fail_errno(errno, "cannot make a socket");
  const std::string& name = hub_.options.tcp_congestion;
  if (!name.empty() &&
      setsockopt(made.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), static_cast<socklen_t>(name.size())) != 0) {
    return base::fail(Errc::invalid_argument, "tcp_congestion \"{}\" is not in net.ipv4.tcp_allowed_congestion_control",
                      base::printable(name));
  }
  const auto& traffic_class = hub_.options.traffic_class;
  if (traffic_class && !set_traffic_class(made.get(), family, *traffic_class)) {
    return base::fail_errno(errno, "cannot set traffic_class");
  }
  return made;
}

// ---- Interfaces ----

void Method::tick(Clock::time_point now) {
  constexpr std::chrono::seconds capacity_lifetime{10};
  interfaces_.reset();
  if (now >= capacities_expire_) {
    capacities_.clear();
    capacities_expire_ = now + capacity_lifetime;
  }
  hub_.sockets.resume();
  if (lobby_) lobby_->tick(now);
}

const std::vector<base::InterfaceAddress>& Method::interfaces() {
  if (!interfaces_) interfaces_ = base::interface_addresses();
  return *interfaces_;
}

const base::InterfaceAddress* Method::find_own(const SocketAddress& address) {
  const auto& all = interfaces();
  const auto found = std::ranges::find_if(all, [&](const auto& own) { return own.address.same_host(address); });
  return found == all.end() ? nullptr : &*found;
}

std::string Method::device_for(const SocketAddress& local, const SocketAddress& remote) {
  if (remote.is_loopback() || find_own(remote) != nullptr) return "lo";
  const auto* const own = find_own(local);
  return own != nullptr ? own->interface : local.host();
}

Capacity Method::capacity_of(const std::string& device) {
  if (device == "lo") return {};
  auto known = capacities_.find(device);
  if (known == capacities_.end()) known = capacities_.emplace(device, read_capacity(device)).first;
  return known->second;
}

method::RoutePlan Method::plan(std::span<const Address> remote) {
  method::RoutePlan plan;
  bool has_loopback = false;
  for (const Address& address : remote) {
    const auto target = SocketAddress::parse(address.host, *address.port);
    const auto source = target ? base::source_for(*target) : std::nullopt;
    if (!source) {
      plan.ruled_out.push_back({"", address, "this host has no route to it"});
      continue;
    }
    std::string device = device_for(*source, *target);
    const auto* const own = find_own(*source);
    if (device != "lo" && own != nullptr && !own->running) {
      plan.ruled_out.push_back({std::move(device), address, "the interface is down, or has no carrier"});
    } else if (device != "lo" || target->is_loopback() || !has_loopback) {  // This host's other addresses add nothing.
      const Capacity capacity = capacity_of(device);
      plan.routes.push_back(
          {.device = std::move(device), .remote = address, .gigabits = capacity.gigabits, .links = capacity.streams});
    }
    has_loopback = has_loopback || target->is_loopback();
  }
  sort_by_speed(plan.routes, [](const method::Route& route) { return route.gigabits; });
  return plan;
}

// ---- Listening ----

Result<void> Method::listen_on(const SocketAddress& address, bool both_families) {
  auto made = make_socket(address.family());
  TRY(made);
  const int socket = made->get();
  const int on = 1;
  const int only_ipv6 = both_families ? 0 : 1;
  setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address.family() == AF_INET6) setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &only_ipv6, sizeof only_ipv6);
  if (bind(socket, address.get(), address.length()) != 0 || !hub_.sockets.listen(std::move(*made))) {
    const int error = errno;
    if (error != EADDRNOTAVAIL) return base::fail_errno(error, "cannot listen on {}", to_string(to_address(address)));
    return base::fail(Errc::unreachable, "cannot listen on {}: no interface of this host has that address",
                      to_string(to_address(address)));
  }
  bound_.push_back({end_of(socket, getsockname).value_or(address), both_families});
  return {};
}

Result<void> Method::listen(const Address& address) {
  const auto port = *address.port;
  if (address.host == "*") {
    const bool has_ipv6 = static_cast<bool>(make_socket(AF_INET6));
    return listen_on(*SocketAddress::parse(has_ipv6 ? "::" : "0.0.0.0", port), has_ipv6);
  }
  const auto exact = SocketAddress::parse(address.host, port);
  if (!exact) return base::fail(Errc::invalid_argument, "{} has no IP address", to_string(address));
  const auto is_same = [&](const Bound& bound) {
    return bound.address.same_host(*exact) && bound.address.port() == port;
  };
  return std::ranges::any_of(bound_, is_same) ? Result<void>{} : listen_on(*exact, false);
}

std::vector<Address> Method::addresses() {
  std::vector<SocketAddress> all;
  for (const auto& [address, both_families] : bound_) {
    if (!address.is_wildcard()) {
      all.push_back(address);
      continue;
    }
    for (const auto& own : interfaces()) {
      const bool covered = both_families || own.address.family() == address.family();
      if (covered && !own.address.is_link_local()) all.push_back(own.address.with_port(address.port()));
    }
    // On Debian, a host's own name leads here.
    if (both_families || address.family() == AF_INET) all.push_back(*SocketAddress::parse("127.0.1.1", address.port()));
  }
  std::vector<Address> listed;
  for (const bool loopback : {false, true}) {
    for (const SocketAddress& address : all) {
      if (address.is_loopback() == loopback) listed.push_back(to_address(address));
    }
  }
  return listed;
}

// A peer that reaches several of these from one interface takes the first.
std::vector<Address> Method::advertised() {
  std::vector<Address> listed = addresses();
  sort_by_speed(listed, [&](const Address& address) {
    const auto ip = SocketAddress::parse(address.host);
    const auto* const own = ip ? find_own(*ip) : nullptr;
    return own != nullptr && own->running ? capacity_of(own->interface).gigabits : 0;
  });
  return listed;
}

// ---- Links ----

Result<std::unique_ptr<method::Link>> Method::connect(const method::Route& route, method::LinkEvents& events) {
  const auto target = SocketAddress::parse(route.remote.host, *route.remote.port);
  if (!target) return base::fail(Errc::invalid_argument, "{} has no IP address", to_string(route.remote));
  auto socket = make_socket(target->family());
  TRY(socket);
  if (::connect(socket->get(), target->get(), target->length()) != 0 && errno != EINPROGRESS) {
    return base::fail_errno(errno, "cannot connect");
  }
  const Address local = to_address(end_of(socket->get(), getsockname).value_or(*target));
  // Dialling a free port of this host again and again, a socket is at last given that very port.
  if (local == to_address(*target)) return Error{Errc::refused, "Connection refused"};
  method::LinkInfo info{
      .device = route.device, .local = local, .remote = to_address(*target), .gigabits = route.gigabits};
  auto link = std::make_unique<Link>(hub_, std::move(*socket), std::move(info));
  link->start(events);
  return std::unique_ptr<method::Link>(std::move(link));
}

bool Method::dispatch_to(method::Dispatcher& dispatcher) {
  lobby_.emplace(dispatcher, [&dispatcher](ConstBytes first) { return find_dialler(dispatcher, first); });
  return lobby_->open(hub_.sockets);
}

void Method::adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) {
  accept(std::move(static_cast<method::IncomingSocket&>(*connection).socket), acceptor);
}

void Method::accept(base::Descriptor socket, method::Acceptor& acceptor) {
  if (lobby_) return lobby_->add(std::move(socket));
  const auto local = end_of(socket.get(), getsockname);
  const auto remote = end_of(socket.get(), getpeername);
  if (!local || !remote) return;
  method::LinkInfo info{device_for(*local, *remote), to_address(*local), to_address(*remote)};
  info.gigabits = capacity_of(info.device).gigabits;
  auto link = std::make_unique<Link>(hub_, std::move(socket), std::move(info));
  Link& accepted = *link;
  accepted.start(acceptor.accept(std::move(link)));
}

void Method::rewatch_hot() {
  lone_reads_ = 0;
  if (hub_.hot != nullptr) hub_.hot->rewatch();
}

bool Method::arm() {
  rewatch_hot();
  return hub_.with_news.empty();
}

bool Method::poll(method::Scan scan, method::Acceptor& acceptor) {
  constexpr unsigned crowd_memory_polls = 2048;
  constexpr unsigned reads_before_unwatching = 4;
  bool happened = false;
  // With one busy link, reading it outright saves a system call on each message.
  if (scan == method::Scan::busy && crowded_polls_ == 0 && hub_.hot != nullptr && hub_.hot->only_reads()) {
    happened = hub_.hot->receive();
    if (happened && ++lone_reads_ == reads_before_unwatching) hub_.hot->unwatch();
  } else {
    rewatch_hot();
    if (crowded_polls_ > 0) --crowded_polls_;
    const auto on_ready = [&](Link& link, std::uint32_t ready) {
      const Link* const before = std::exchange(hub_.hot, &link);
      if (before != nullptr && before != &link) crowded_polls_ = crowd_memory_polls;
      link.on_ready(ready);
    };
    happened = hub_.sockets.poll(on_ready, [&](base::Descriptor socket) { accept(std::move(socket), acceptor); });
    if (lobby_) lobby_->poll();
  }
  for (; !hub_.with_news.empty(); happened = true) {
    auto& link = static_cast<Link&>(hub_.with_news.front());
    hub_.with_news.pop_front();
    link.raise_news();
  }
  return happened;
}

}  // namespace bmi::tcp
