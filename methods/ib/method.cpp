#include "ib/method.hpp"

#include <sys/epoll.h>

#include <base/fail.hpp>

#include "ib/connect/cm_connection.hpp"
#include "ib/topology/inventory.hpp"
#include "ib/topology/sysfs.hpp"

namespace bmi::ib {
namespace {

constexpr int cm_events_per_poll = 16;

/// Why a link on `port` can no longer work.
std::optional<std::string> why_cut_off(const Port* port, const IbLink& link) {
  if (port == nullptr) return "the HCA was removed";
  if (!port->fault.empty()) return port->fault;
  if (link.adapter().device().is_outdated()) return "the process's credentials have changed";
  if (!port->is_active()) return "the port went down";
  return link.connection().why_cut_off(*port);
}

bool uses_rdma_cm(const IbLink& link) { return link.connection().uses_rdma_cm(); }

}  // namespace

Result<std::unique_ptr<IbMethod>> IbMethod::open(const Options& options) {
  auto selector = Selector::parse(options.devices);
  TRY(selector);
  const ShortageWatch watch;
  if (list_devices("/sys").empty()) {
    TRY(watch.check());
    return Error{Errc::unavailable,
                 "the method ib finds no RDMA device: rdma-core is installed, but /sys/class/infiniband_verbs lists "
                 "none (if there is an HCA, load its driver and ib_uverbs)"};
  }
  auto sources = EventSources::open();
  TRY(sources);
  auto ports = Host::instance().scan();
  TRY(ports);
  auto method = std::make_unique<IbMethod>(options, std::move(*selector), std::move(*ports), std::move(*sources));
  const auto opened = method->open_channel();
  if (!opened && opened.error().code == Errc::unavailable && options.log) {
    options.log(LogLevel::warning, "going on without ib: " + opened.error().message);
  }
  TRY(opened);
  TRY(method->ports_.check_selection());
  return method;
}

IbMethod::IbMethod(const Options& options, Selector selector, PortList ports, EventSources sources)
    : sources_(std::move(sources)),
      channel_(options, *sources_.wakeup),
      ports_(options, std::move(selector), std::move(ports), sources_.epoll.get()),
      direct_(options, ports_, sources_),
      listeners_(ports_, channel_, direct_),
      retired_(links_.lists(), options.timeout),
      factory_(options, {ports_, channel_, direct_, *sources_.wakeup}, links_.lists(), retired_),
      reception_(options, {ports_, channel_, direct_, *sources_.wakeup}, factory_) {}

void IbMethod::retire(std::unique_ptr<method::Link> link, Errc why) noexcept {
  std::unique_ptr<IbLink> own(static_cast<IbLink*>(link.release()));
  retired_.retire(std::move(own), why);
}

// ---- Groups ----

bool IbMethod::dispatch_to(method::Dispatcher& dispatcher) {
  reception_.dispatch_to(dispatcher);
  return true;
}

void IbMethod::adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) {
  follow_ports(Clock::now());  // The listener may have seen a port or an address before this context did.
  reception_.adopt(*connection, acceptor);
}

// ---- Polling ----

[[gnu::flatten]] bool IbMethod::poll(method::Scan scan, method::Acceptor& acceptor) {
  links_.count_poll();
  bool happened = false;
  if (scan == method::Scan::all) happened = read_descriptors(acceptor);
  for (const auto& adapter : ports_.adapters()) happened |= adapter->poll();
  links_.finish_batch();
  if (links_.has_failure_to_report()) [[unlikely]] {
    report_failures();
    happened = true;
  }
  if (links_.has_buffer_to_offer()) [[unlikely]] {
    links_.offer_buffers();
    happened = true;
  }
  if constexpr (base::checks_every_round) links_.check_invariants(ports_.adapters());
  return happened;
}

void IbMethod::report_failures() {
  while (links_.has_failure_to_report()) {
    // Reading the ports may find the cause. It also waits for the kernel to finish taking a port down, which rxe
    // needs before the core closes the link or dials again (see quirks.hpp).
    const bool cause_unknown = links_.take_ports_need_scan();
    if (cause_unknown) {
      std::ignore = Host::instance().scan();
      follow_ports(Clock::now());
    }
    links_.report_next_failure();
  }
}

bool IbMethod::arm() {
  links_.send_owed_credits();
  if (links_.has_failure_to_report() || links_.has_buffer_to_offer()) return false;
  for (const auto& adapter : ports_.adapters()) {
    const bool armed = adapter->arm();
    if (!armed) return false;
  }
  return true;
}

void IbMethod::tick(Clock::time_point now) {
  follow_ports(now);
  if (channel_.failure()) replace_channel(now);
  listeners_.tick(now);
  links_.send_owed_credits();
  retired_.tick(now);
  for (const auto& adapter : ports_.adapters()) {
    const bool has_no_link = adapter.use_count() == 1;
    adapter->tick(has_no_link);
  }
  for (const auto& direct : direct_.all()) direct->tick(now);
  if (std::ranges::any_of(direct_.all(), &DirectPort::is_broken)) {
    direct_.follow();
    listeners_.follow();
  }
  for (IbLink& link : links_.active()) link.tick(now);
  Host::instance().cache().sweep();
}

// ---- Descriptors ----

bool IbMethod::read_descriptors(method::Acceptor& acceptor) {
  std::array<epoll_event, 16> events;
  const int count = epoll_wait(descriptor(), events.data(), events.size(), 0);
  if (count <= 0) return false;
  for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
    const int readable = event.data.fd;
    if (readable == channel_.descriptor()) {
      read_cm_events(acceptor);
    } else if (readable == sources_.netlink.get()) {
      const bool matters =
          sources_.read_netlink([](unsigned number) { return Host::instance().concerns_a_port(number); });
      if (matters) on_ports_changed();
    } else if (readable == sources_.wakeup->descriptor()) {
      on_wakeup(acceptor);
    } else {
      read_port_event(readable, acceptor);
    }
  }
  return true;
}

void IbMethod::read_cm_events(method::Acceptor& acceptor) {
  if (channel_.failure()) return;
  for (int count = 0; count < cm_events_per_poll; ++count) {
    const auto event = channel_.read();
    if (channel_.failure()) on_channel_failed();
    if (!event) return;
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      reception_.on_request(*event, acceptor);
    } else {
      on_cm_event(*event);
    }
  }
}

// The id is that of a lingering connection, of a link or of a listener. Only a link's has a `context`.
void IbMethod::on_cm_event(const CmEvent& event) {
  std::optional<DeviceId> device = retired_.end_lingering(event.id);
  if (!device) {
    auto* const connection = static_cast<CmConnection*>(event.id->context);
    if (connection != nullptr) {
      connection->on_event(event);
      device = connection->device().id();
      retired_.destroy_finished(Clock::now());
    } else {
      device = listeners_.drop(event.id);
    }
  }
  const bool removed = event.type == RDMA_CM_EVENT_DEVICE_REMOVAL;
  if (removed && device) ports_.abandon(*device);
  if (removed || event.type == RDMA_CM_EVENT_ADDR_CHANGE) on_ports_changed();
}

void IbMethod::on_wakeup(method::Acceptor& acceptor) {
  sources_.wakeup->clear();
  for (IbLink& link : links_.active()) link.connection().on_wakeup();
  for (const auto& direct : direct_.all()) read_datagrams(direct, acceptor);
  read_cm_events(acceptor);
}

void IbMethod::read_datagrams(const std::shared_ptr<DirectPort>& direct, method::Acceptor& acceptor) {
  std::vector<DirectPort::Request> requests;
  direct->poll(requests);
  for (const DirectPort::Request& request : requests) reception_.on_request(direct, request, acceptor);
}

void IbMethod::read_port_event(int descriptor, method::Acceptor& acceptor) {
  for (const auto& direct : direct_.all()) {
    if (descriptor != direct->descriptor()) continue;
    direct->read_event();
    return read_datagrams(direct, acceptor);
  }
  for (const auto& adapter : ports_.adapters()) {
    if (descriptor == adapter->descriptor()) {
      adapter->read_event();
      return;
    }
    if (descriptor == adapter->device().context()->async_fd) {
      const bool concerns_a_port = adapter->device().read_events();
      if (concerns_a_port) on_ports_changed();
      return;
    }
  }
}

// ---- Ports that come and go ----

void IbMethod::on_ports_changed() {
  const auto now = Clock::now();
  Host::instance().note_change(now);
  follow_ports(now);
}

void IbMethod::follow_ports(Clock::time_point now) {
  const bool changed = ports_.update(now);
  if (!changed) return;
  for (IbLink& link : links_.active()) {
    const Port* const port = ports_.find(link.adapter().device().id(), link.port_number());
    auto why = why_cut_off(port, link);
    if (why) link.fail({Errc::unreachable, std::move(*why)});
  }
  direct_.follow();
  listeners_.follow();
}

// ---- rdma_cm's channel ----

Result<void> IbMethod::open_channel() {
  TRY(channel_.open());
  return sources_.watch(channel_.descriptor());
}

// The channel must outlive its ids, so it is replaced at a later tick. The core has closed these links by then, and
// it dials again as after any other break.
void IbMethod::on_channel_failed() {
  sources_.stop_watching(channel_.descriptor());
  listeners_.drop_all();
  for (IbLink& link : links_.active()) {
    if (uses_rdma_cm(link)) link.fail(*channel_.failure());
  }
}

void IbMethod::replace_channel(Clock::time_point now) {
  if (std::ranges::any_of(links_.active(), uses_rdma_cm) || now < replace_channel_at_) return;
  replace_channel_at_ = now + std::chrono::seconds(1);
  const bool is_first_try = channel_.descriptor() >= 0;
  retired_.clear();
  channel_.close();
  const auto opened = open_channel();
  if (!opened && is_first_try) ports_.log(LogLevel::warning, "going on without ib for now: " + opened.error().message);
  listeners_.follow();
}

}  // namespace bmi::ib
