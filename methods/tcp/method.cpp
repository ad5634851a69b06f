#include "tcp/method.hpp"

#include <linux/tcp.h>

#include <base/text.hpp>
#include <cstring>

#include "tcp/survey.hpp"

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

// Without a source of its own, each link to a subnet would leave by the same one of our ports on it.
Result<void> bind_source(int socket, const Rails::Source& source) {
  const auto name_bytes = static_cast<socklen_t>(source.device.size());
  if (source.overrides_routing &&
      setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, source.device.data(), name_bytes) != 0) {
    return base::fail(Errc::unreachable, "the routing table leads by another interface; add a rule for packets from {}",
                      source.address.host());
  }
  // connect() then picks the port, and can give the same one to links with different peers.
  const int on = 1;
  setsockopt(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
  if (bind(socket, source.address.get(), source.address.length()) == 0) return {};
  return base::fail_errno(errno, "cannot send from {}", source.address.host());
}

struct AcceptedSocket final : method::Incoming {
  AcceptedSocket(base::Descriptor accepted, bool served) : socket(std::move(accepted)), is_served(served) {}

  base::Descriptor socket;
  bool is_served;
};

/// Whatever is neither a hello nor a size test goes to some context as it is, to be refused there.
std::optional<method::DiallerId> find_dialler(const method::Dispatcher& dispatcher, ConstBytes first) {
  UnitHeader header{};
  if (first.size() < sizeof header) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), first.data(), sizeof header);
  if (header.kind() == UnitKind::size_test) {
    SizeTestHead head{};
    if (first.size() < sizeof head) return std::nullopt;
    std::memcpy(static_cast<void*>(&head), first.data(), sizeof head);
    return method::DiallerId{head.dialler.value()};
  }
  const ConstBytes frame = first.subspan(sizeof header);
  const bool is_cut_short = frame.size() < std::min(header.size(), method::Dispatcher::naming_bytes);
  if (header.kind() == UnitKind::frame && is_cut_short) return std::nullopt;
  return dispatcher.dialler_of(frame);
}

}  // namespace

Result<void> Method::open() {
  if (!hub_.options.tcp_congestion.empty()) TRY(make_socket(AF_INET));
  review_settings(hub_.options, rails_);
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

void Method::tick(Clock::time_point now) {
  rails_.tick(now);
  hub_.sockets.resume();
  if (lobby_) lobby_->tick(now);
  // Backwards, as a link that fails leaves the list.
  for (std::size_t count = hub_.under_test.size(); count > 0; --count) hub_.under_test[count - 1]->judge_size_test(now);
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
    for (const auto& own : rails_.addresses()) {
      const bool covered = both_families || own.address.family() == address.family();
      if (covered && !own.address.is_link_local() && rails_.selects(own))
        all.push_back(own.address.with_port(address.port()));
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
  rails_.sort_fastest_first(listed);
  return listed;
}

// An address that we were told to listen on is served whatever `interfaces` says.
bool Method::serves(int socket) {
  if (!rails_.selection()) return true;
  const auto local = end_of(socket, getsockname);
  const auto remote = end_of(socket, getpeername);
  if (!local || !remote) return false;
  const auto is_named = [&](const Bound& bound) {
    return bound.address.same_host(*local) && bound.address.port() == local->port();
  };
  return std::ranges::any_of(bound_, is_named) || rails_.selects(*local, *remote);
}

// ---- Links ----

Result<std::unique_ptr<method::Link>> Method::connect(const method::Route& route, method::LinkEvents& events) {
  const auto target = SocketAddress::parse(route.remote.host, *route.remote.port);
  if (!target) return base::fail(Errc::invalid_argument, "{} has no IP address", to_string(route.remote));
  auto socket = make_socket(target->family());
  TRY(socket);
  if (route.device != loopback_rail) {
    const auto source = rails_.source_on(route.device, *target);
    // A multipath route may name another source each time that it is asked. With no selection, any will do.
    if (!source && rails_.selection()) return Error{Errc::unreachable, "the route has gone"};
    if (source) TRY(bind_source(socket->get(), *source));
  }
  method::LinkInfo info{.device = route.device, .remote = to_address(*target), .gigabits = route.gigabits};
  const SizeTest test = hub_.black_holes.test_for(info);
  // The SYN tells the peer, which then keeps to this size too.
  if (test == SizeTest::small) {
    setsockopt(socket->get(), IPPROTO_TCP, TCP_MAXSEG, &small_segment_bytes, sizeof small_segment_bytes);
  }
  if (::connect(socket->get(), target->get(), target->length()) != 0 && errno != EINPROGRESS) {
    return base::fail_errno(errno, "cannot connect");
  }
  info.local = to_address(end_of(socket->get(), getsockname).value_or(*target));
  // Dialling a free port of this host again and again, a socket is at last given that very port.
  if (info.local == info.remote) return Error{Errc::refused, "Connection refused"};
  auto link = std::make_unique<Link>(hub_, std::move(*socket), std::move(info));
  link->start_dialled(events, test, route.dialler);
  return std::unique_ptr<method::Link>(std::move(link));
}

void Method::retire(std::unique_ptr<method::Link> link, Errc why) noexcept try {
  if (link == nullptr || link->info().device == loopback_rail) return;
  if (static_cast<const Link&>(*link).casts_doubt_on_path(why)) hub_.black_holes.on_broken(link->info());
} catch (const std::bad_alloc&) {
  return;  // The next link goes untested. If it stalls, that brings us back here.
}

bool Method::dispatch_to(method::Dispatcher& dispatcher) {
  relay_.emplace(*this, dispatcher);
  lobby_.emplace(*relay_, [&dispatcher](ConstBytes first) { return find_dialler(dispatcher, first); });
  return lobby_->open(hub_.sockets);
}

void Method::Relay::dispatch(method::DiallerId dialler, std::unique_ptr<method::Incoming> connection) {
  base::Descriptor& socket = static_cast<method::IncomingSocket&>(*connection).socket;
  const bool is_served = listener_.serves(socket.get());
  group_.dispatch(dialler, std::make_unique<AcceptedSocket>(std::move(socket), is_served));
}

void Method::adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) {
  auto& accepted = static_cast<AcceptedSocket&>(*connection);
  add_link(std::move(accepted.socket), accepted.is_served, acceptor);
}

void Method::accept(base::Descriptor socket, method::Acceptor& acceptor) {
  if (lobby_) return lobby_->add(std::move(socket));
  const bool is_served = serves(socket.get());
  add_link(std::move(socket), is_served, acceptor);
}

void Method::add_link(base::Descriptor socket, bool is_served, method::Acceptor& acceptor) {
  const auto local = end_of(socket.get(), getsockname);
  const auto remote = end_of(socket.get(), getpeername);
  if (!local || !remote) return;
  method::LinkInfo info{rails_.device_for(*local, *remote), to_address(*local), to_address(*remote)};
  info.introduction_only = !is_served;
  info.gigabits = rails_.capacity_of(info.device).gigabits;
  auto link = std::make_unique<Link>(hub_, std::move(socket), std::move(info));
  Link& accepted = *link;
  accepted.start_accepted(acceptor.accept(std::move(link)));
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
    if (happened) {
      ++lone_reads_;
      if (lone_reads_ == reads_before_unwatching) hub_.hot->unwatch();
    }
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
