#include "ib/method.hpp"

#include <linux/rtnetlink.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <base/fail.hpp>
#include <base/user_files.hpp>

#include "ib/topology/inventory.hpp"
#include "ib/topology/plan.hpp"

namespace bmi::ib {
namespace {

using base::SocketAddress;

constexpr int connection_events_per_poll = 16;
constexpr std::size_t most_remains = 256;
constexpr std::chrono::minutes longest_remains{1};

Result<Method::Sources> open_sources() {
  Method::Sources sources;
  sources.connections.reset(rdma_create_event_channel());
  if (!sources.connections) {
    Error error = base::fail_errno(errno,
                                   "this host has an HCA, but rdma_cm cannot use it (it needs ibverbs-providers, the "
                                   "module rdma_ucm, and access to /dev/infiniband)");
    if (error.code != Errc::no_resources) error.code = Errc::unavailable;
    return error;
  }
  make_non_blocking(sources.connections->fd);
  sources.poller = base::private_descriptor(epoll_create1(EPOLL_CLOEXEC));
  sources.bell = base::private_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  sources.interfaces =
      base::private_descriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  const sockaddr_nl changes{.nl_family = AF_NETLINK,
                            .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  const auto watch = [&](int descriptor) {
    epoll_event event{EPOLLIN, {.fd = descriptor}};
    return epoll_ctl(sources.poller.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
  };
  if (!sources.poller || !sources.bell || !sources.interfaces ||
      bind(sources.interfaces.get(), reinterpret_cast<const sockaddr*>(&changes), sizeof changes) != 0 ||
      !watch(sources.connections->fd) || !watch(sources.bell.get()) || !watch(sources.interfaces.get())) {
    return base::fail_errno(errno, "cannot make the ib method's descriptors, one of which is a netlink socket");
  }
  return sources;
}

std::vector<int> distances_from_caller() {
  unsigned node = 0;
  getcpu(nullptr, &node);
  return numa_distances("/sys", node);
}

std::optional<Target> to_target(const Address& address) {
  const auto ip = SocketAddress::parse(address.host, *address.port);
  return ip ? std::optional(Target{address, *ip, base::source_for(*ip)}) : std::nullopt;
}

/// Why a link from `address` on `port` can no longer work.
std::optional<std::string> why_cut_off(const Port* port, const SocketAddress& address) {
  if (port == nullptr) return "the HCA was removed";
  if (!port->fault.empty()) return port->fault;
  const auto* const own = port->find(address);
  if (!port->is_active() || (own != nullptr && !own->running)) return "the port went down";
  if (own == nullptr) return fmt::format("the port lost its address {}", address.host());
  return std::nullopt;
}

}  // namespace

Result<std::unique_ptr<Method>> Method::open(const Options& options) {
  auto selector = Selector::parse(options.devices);
  TRY(selector);
  if (list_devices("/sys").empty()) {
    return Error{Errc::unavailable,
                 "the method ib finds no RDMA device: rdma-core is installed, but /sys/class/infiniband_verbs lists "
                 "none (if there is an HCA, load its driver and ib_uverbs)"};
  }
  auto sources = open_sources();
  if (!sources && sources.error().code == Errc::unavailable && options.log) {
    options.log(LogLevel::warning, "going on without ib: " + sources.error().message);
  }
  TRY(sources);
  auto method = std::make_unique<Method>(options, std::move(*selector), Host::instance().scan(), std::move(*sources));
  TRY(method->ports_.check_selection());
  return method;
}

Method::Method(const Options& options, Selector selector, PortList ports, Sources sources)
    : options_(options),
      sources_(std::move(sources)),
      connections_mark_(sources_.connections->fd),
      numa_distances_(distances_from_caller()),
      agenda_{.bell = sources_.bell.get(), .silence_limit = method::silence_limit(options)},
      ports_(options, std::move(selector), std::move(ports), sources_.poller.get()),
      listeners_(ports_, sources_.connections.get()) {}

Method::~Method() { agenda_.parked.clear_and_dispose(std::default_delete<Link>()); }

// ---- New links ----

method::RoutePlan Method::plan(std::span<const Address> remote) {
  std::vector<Target> targets;
  for (const Address& address : remote) {
    if (auto target = to_target(address)) targets.push_back(std::move(*target));
  }
  return plan_routes(ports_.all(), targets, ports_.selector(), numa_distances_);
}

Result<std::unique_ptr<method::Link>> Method::connect(const method::Route& route, method::LinkEvents& events) {
  const auto target = to_target(route.remote);
  const auto port = std::ranges::find(ports_.all(), route.device, &Port::name);
  const auto* const source =
      target && port != ports_.all().end() ? choose_source(*port, *target, ports_.selector()) : nullptr;
  if (source == nullptr) return Error{Errc::unreachable, "the port has gone, or has lost its address"};
  if (auto why = why_unusable(*port)) return Error{Errc::unreachable, std::move(*why)};
  const auto takes_route = [&, remote = to_address(target->ip)](const Link& link) {
    return link.info().device == port->name && link.info().remote == remote;
  };
  if (std::ranges::any_of(agenda_.parked, takes_route)) {
    return Error{Errc::timed_out, "the last request for a connection has had no answer"};
  }
  auto adapter = ports_.adapter_for(*port);
  TRY(adapter);
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(sources_.connections.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
    return base::fail_errno(errno, "cannot make a connection id");
  }
  auto link =
      std::make_unique<Link>(agenda_, Origin{std::move(*adapter), port->number, source->address}, Owned<rdma_cm_id>(id),
                             method::LinkInfo{.device = port->name,
                                              .local = to_address(source->address),
                                              .remote = to_address(target->ip),
                                              .introduction_only = !ports_.selector().selects(*port, *source)},
                             Link::Role::dialler);
  link->start(events);
  TRY(link->dial(target->ip, route.passwords));
  return std::unique_ptr<method::Link>(std::move(link));
}

void Method::retire(std::unique_ptr<method::Link> link, Errc why) noexcept {
  auto& own = static_cast<Link&>(*link);
  if (own.park()) {
    std::ignore = link.release();
  } else if ((why == Errc::unreachable || why == Errc::timed_out) && remains_.size() < most_remains) {
    auto remains = own.leave_remains(Clock::now() + std::min<Clock::duration>(options_.timeout, longest_remains));
    try {
      if (remains) remains_.push_back(std::move(*remains));
    } catch (const std::bad_alloc&) {
      remains.reset();
    }
  }
}

void Method::free_parked(Clock::time_point now) {
  for (auto next = agenda_.parked.begin(); next != agenda_.parked.end();) {
    next = next->awaits_driver(now) ? std::next(next)
                                    : agenda_.parked.erase_and_dispose(next, std::default_delete<Link>());
  }
}

Result<void> Method::accept(const ConnectionEvent& request, method::Acceptor& acceptor) {
  Owned<rdma_cm_id> id(request.id);
  const auto offer = parse_hello(request.private_data);
  const auto local = SocketAddress::from(rdma_get_local_addr(id.get()));
  const auto remote = SocketAddress::from(rdma_get_peer_addr(id.get()));
  const auto port = std::ranges::find_if(
      ports_.all(), [&](const Port& candidate) { return is_bound_to(*id, candidate.device, candidate.number); });
  const auto* const own = local && remote && port != ports_.all().end() ? port->find(*local) : nullptr;
  if (!offer || own == nullptr) {
    reject(id.get(), offer ? Refusal::wrong_port : Refusal::version);
    if (!offer) return offer.error();
    return Error{Errc::unreachable, "it came in on a port that does not have the address dialled; see arp_ignore"};
  }
  const method::Passwords passwords = acceptor.passwords(to_address(*local));
  if (const auto known = check_password(*offer, passwords.dialler); !known) {
    reject(id.get(), Refusal::secret);
    return base::fail(known.error().code, "{}: {}; {}", remote->host(), known.error().message,
                      base::secret_advice(options_.secret_file));
  }
  auto adapter = ports_.adapter_for(*port);
  if (!adapter) reject(id.get(), Refusal::resources);
  TRY(adapter);
  auto link = std::make_unique<Link>(agenda_, Origin{std::move(*adapter), port->number, *local}, std::move(id),
                                     method::LinkInfo{.device = port->name,
                                                      .local = to_address(*local),
                                                      .remote = to_address(*remote),
                                                      .introduction_only = !ports_.selector().selects(*port, *own)},
                                     Link::Role::listener);
  TRY(link->accept(*offer, passwords));
  Link& accepted = *link;
  accepted.start(acceptor.accept(std::move(link)));
  return {};
}

void Method::on_connection_event(const ConnectionEvent& event, method::Acceptor& acceptor) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    const auto accepted = accept(event, acceptor);
    if (accepted || !options_.log) return;
    // A dialler that has given up meanwhile is no news, and nor is one that keeps being refused.
    const Errc code = accepted.error().code;
    const bool warn = code != Errc::system && code != Errc::protocol && Clock::now() >= warn_after_;
    if (warn) warn_after_ = Clock::now() + std::chrono::seconds(10);
    return options_.log(warn ? LogLevel::warning : LogLevel::debug,
                        "turned away an ib connection: " + accepted.error().message);
  }
  std::optional<DeviceId> device;
  const auto remains = std::ranges::find(remains_, event.id, [](const Remains& kept) { return kept.id.get(); });
  if (remains != remains_.end()) {
    device = remains->adapter->device().id();
    remains_.erase(remains);
  } else if (auto* const link = static_cast<Link*>(event.id->context)) {
    link->on_event(event);
    device = link->origin().adapter->device().id();
    free_parked(Clock::now());
  } else {
    device = listeners_.drop(event.id);
  }
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL && device) ports_.abandon(*device);
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL || event.type == RDMA_CM_EVENT_ADDR_CHANGE) on_change();
}

// ---- Ports that come and go ----

void Method::on_change() {
  const auto now = Clock::now();
  Host::instance().stir(now);
  follow_ports(now);
}

// Besides finding the cause, this waits for the kernel to finish taking a port down. If rxe sends a
// disconnect or a new request before then, it can never connect again.
void Method::look_at_ports() {
  (void)Host::instance().scan();
  follow_ports(Clock::now());
}

void Method::follow_ports(Clock::time_point now) {
  if (!ports_.update(now)) return;
  for (Link& link : agenda_.all) {
    const auto& [adapter, number, address] = link.origin();
    if (auto why = why_cut_off(ports_.find(adapter->device().id(), number), address)) {
      link.fail({Errc::unreachable, std::move(*why)});
    }
  }
  listeners_.follow();
}

void Method::tick(Clock::time_point now) {
  follow_ports(now);
  listeners_.tick(now);
  free_parked(now);
  remains_.remove_if([&](const Remains& kept) { return now >= kept.until || kept.adapter->device().is_dead(); });
  for (const auto& adapter : ports_.adapters()) adapter->tick(adapter.use_count() == 1);
  for (Link& link : agenda_.all) link.tick(now);
  Host::instance().cache().sweep();
}

// ---- Polling ----

void Method::on_readable(int descriptor, method::Acceptor& acceptor) {
  if (descriptor == sources_.connections->fd) {
    for (int count = 0; count < connection_events_per_poll; ++count) {
      const auto event = ConnectionEvent::read(sources_.connections.get());
      if (!event) return;
      on_connection_event(*event, acceptor);
    }
  } else if (descriptor == sources_.interfaces.get()) {
    // What the messages say does not matter, and nor does it if some were lost.
    while (recv(descriptor, nullptr, 0, MSG_TRUNC) > 0) {
    }
    on_change();
  } else if (eventfd_t rung = 0; descriptor == sources_.bell.get() && eventfd_read(descriptor, &rung) == 0) {
    for (Link& link : agenda_.all) link.on_bell();
  } else {
    for (const auto& adapter : ports_.adapters()) {
      if (descriptor == adapter->descriptor()) return adapter->read_event();
      if (descriptor == adapter->device().context()->async_fd && adapter->device().read_events()) return on_change();
    }
  }
}

bool Method::read_sources(method::Acceptor& acceptor) {
  std::array<epoll_event, 16> events;
  const int count = std::max(epoll_wait(descriptor(), events.data(), events.size(), 0), 0);
  for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
    on_readable(event.data.fd, acceptor);
  }
  return count > 0;
}

void Method::settle_debts() {
  for (auto next = agenda_.owing.begin(); next != agenda_.owing.end();) {
    if (Link& link = *next++; link.settle_debt()) link.owing.unlink();
  }
}

// Every link's grant comes first, so that a shared queue's receives are posted in one chain.
void Method::answer_links() {
  for (Link& link : agenda_.stirred) link.grant();
  agenda_.stirred.clear_and_dispose([](Link* link) { link->answer(); });
}

bool Method::has_buffer_to_offer() const {
  return std::ranges::any_of(agenda_.short_of_buffers,
                             [](const Link& link) { return link.origin().adapter->pool().has_free(); });
}

bool Method::poll(method::Scan scan, method::Acceptor& acceptor) {
  settle_debts();
  bool happened = scan == method::Scan::all && read_sources(acceptor);
  for (const auto& adapter : ports_.adapters()) happened = adapter->poll() || happened;
  for (answer_links(); !agenda_.failed.empty(); answer_links()) {
    if (std::exchange(agenda_.ports_in_doubt, false)) look_at_ports();
    Link& link = agenda_.failed.front();
    agenda_.failed.pop_front();
    link.raise_failure();
    happened = true;
  }
  if (has_buffer_to_offer()) [[unlikely]] {
    agenda_.short_of_buffers.clear_and_dispose([](Link* link) { link->offer_room(); });
    happened = true;
  }
  return happened;
}

bool Method::arm() {
  settle_debts();
  return agenda_.failed.empty() && !has_buffer_to_offer() &&
         std::ranges::all_of(ports_.adapters(), [](const auto& adapter) { return adapter->arm(); });
}

}  // namespace bmi::ib
