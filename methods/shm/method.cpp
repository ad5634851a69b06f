#include "shm/method.hpp"

#include <sys/un.h>

#include <base/ip.hpp>
#include <random>

namespace bmi::shm {
namespace {

Address address_of(std::optional<std::uint16_t> port) { return {"shm", "127.0.0.1", port}; }

bool is_this_host(const std::string& host) {
  const auto address = base::SocketAddress::parse(host);
  if (!address || address->is_loopback() || address->is_wildcard()) return true;
  return std::ranges::any_of(base::interface_addresses(),
                             [&](const auto& own) { return own.address.same_host(*address); });
}

/// A socket on which `action`, bind or connect, has succeeded for `port`.
Result<base::Descriptor> socket_at(std::uint16_t port, int (*action)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{AF_UNIX, {}};
  const char* const end = fmt::format_to(&name.sun_path[1], "libbmi-shm:{}", port);
  const auto length = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&name));
  auto made = base::private_descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made || action(made.get(), reinterpret_cast<const sockaddr*>(&name), length) != 0) {
    return Error{base::errc_from_errno(errno), std::generic_category().message(errno)};
  }
  return made;
}

}  // namespace

Result<void> Method::listen_on(std::uint16_t port) {
  auto socket = socket_at(port, bind);
  if (!socket)
    return base::fail(socket.error().code, "cannot listen on {}: {}", to_string(address_of(port)),
                      socket.error().message);
  if (!hub_.sockets.listen(std::move(*socket)))
    return base::fail_errno(errno, "cannot listen on {}", to_string(address_of(port)));
  port_ = port;
  return {};
}

Result<void> Method::listen(const Address& address) {
  if (!is_this_host(address.host)) {
    return base::fail(Errc::invalid_argument, "cannot listen on {}: that is not this host", to_string(address));
  }
  if (port_ && (address.port == port_ || address.port == 0)) return {};
  if (port_) return Error{Errc::invalid_argument, "a context listens on one shm port, and two are given"};
  if (address.port != 0) return listen_on(*address.port);
  std::random_device random;
  Result<void> outcome;
  for (int tries = 0; tries < 100; ++tries) {
    outcome = listen_on(std::uniform_int_distribution<std::uint16_t>(32768)(random));
    if (outcome || outcome.error().code != Errc::address_in_use) break;
  }
  return outcome;
}

std::vector<Address> Method::addresses() { return port_ ? std::vector{address_of(port_)} : std::vector<Address>{}; }

method::RoutePlan Method::plan(std::span<const Address> remote) {
  method::RoutePlan plan;
  for (const Address& address : remote) {
    if (is_this_host(address.host)) {
      plan.routes.push_back({"shm", address});
    } else {
      plan.ruled_out.push_back({"", address, "shm reaches only this host"});
    }
  }
  return plan;
}

Result<std::unique_ptr<method::Link>> Method::connect(const method::Route& route, method::LinkEvents& events) {
  auto socket = socket_at(*route.remote.port, ::connect);
  TRY(socket);
  auto link = std::make_unique<Link>(hub_, std::move(*socket), Link::Side::dialler,
                                     method::LinkInfo{"shm", address_of(std::nullopt), address_of(route.remote.port)});
  link->start(events, route.dialler);
  return std::unique_ptr<method::Link>(std::move(link));
}

bool Method::dispatch_to(method::Dispatcher& dispatcher) {
  lobby_.emplace(dispatcher, &Link::dialler_of);
  return lobby_->open(hub_.sockets);
}

void Method::adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) {
  auto& incoming = static_cast<method::IncomingSocket&>(*connection);
  accept(std::move(incoming.socket), incoming.port, acceptor);
}

void Method::accept(base::Descriptor socket, std::uint16_t port, method::Acceptor& acceptor) {
  if (lobby_) return lobby_->add(std::move(socket), port);
  auto link = std::make_unique<Link>(hub_, std::move(socket), Link::Side::listener,
                                     method::LinkInfo{"shm", address_of(port), address_of(std::nullopt)});
  Link& accepted = *link;
  accepted.start(acceptor.accept(std::move(link)));
}

void Method::tick(Clock::time_point now) {
  hub_.sockets.resume();
  if (lobby_) lobby_->tick(now);
}

bool Method::poll_all(method::Acceptor& acceptor) {
  const auto on_accept = [&](base::Descriptor socket) { accept(std::move(socket), port_.value_or(0), acceptor); };
  const bool happened = hub_.sockets.poll([](Link& link, std::uint32_t) { link.on_ready(); }, on_accept);
  if (lobby_) lobby_->poll();
  return hub_.awake.poll() || happened;
}

bool Method::poll_and_rest() {
  polls_before_sleep_ = polls_per_sleep;
  hub_.awake.all_of([](Link& link) {
    link.sleep_if_idle();
    return true;
  });
  return hub_.awake.poll();
}

bool Method::poll(method::Scan scan, method::Acceptor& acceptor) {
  if (scan == method::Scan::all) return poll_all(acceptor);
  --polls_before_sleep_;
  return polls_before_sleep_ == 0 ? poll_and_rest() : hub_.awake.poll();
}

bool Method::arm() {
  return hub_.awake.all_of([](Link& link) { return link.fall_asleep(); });
}

}  // namespace bmi::shm
