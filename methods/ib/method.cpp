#include "ib/method.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <base/fail.hpp>

#include "ib/topology/inventory.hpp"

namespace bmi::ib {
namespace {

constexpr int cm_events_per_poll = 16;

/// Why a link from `address` on `port` can no longer work.
std::optional<std::string> why_cut_off(const Port* port, const base::SocketAddress& address) {
  if (port == nullptr) return "the HCA was removed";
  if (!port->fault.empty()) return port->fault;
  const auto* const own = port->find(address);
  if (!port->is_active() || (own != nullptr && !own->running)) return "the port went down";
  if (own == nullptr) return fmt::format("the port lost its address {}", address.host());
  return std::nullopt;
}

}  // namespace

Result<std::unique_ptr<IbMethod>> IbMethod::open(const Options& options) {
  auto selector = Selector::parse(options.devices);
  TRY(selector);
  if (list_devices("/sys").empty()) {
    return Error{Errc::unavailable,
                 "the method ib finds no RDMA device: rdma-core is installed, but /sys/class/infiniband_verbs lists "
                 "none (if there is an HCA, load its driver and ib_uverbs)"};
  }
  auto sources = EventSources::open();
  if (!sources && sources.error().code == Errc::unavailable && options.log) {
    options.log(LogLevel::warning, "going on without ib: " + sources.error().message);
  }
  TRY(sources);
  auto method = std::make_unique<IbMethod>(options, std::move(*selector), Host::instance().scan(), std::move(*sources));
  TRY(method->ports_.check_selection());
  return method;
}

IbMethod::IbMethod(const Options& options, Selector selector, PortList ports, EventSources sources)
    : sources_(std::move(sources)),
      cm_channel_mark_(sources_.cm_channel->fd),
      ports_(options, std::move(selector), std::move(ports), sources_.epoll.get()),
      listeners_(ports_, sources_.cm_channel.get()),
      retired_(links_.lists(), options.timeout),
      factory_(options, ports_, sources_.cm_channel.get(), links_.lists(), retired_,
               {.silence_limit = method::silence_limit(options), .connect_failed_fd = sources_.connect_failed.get()}) {}

void IbMethod::retire(std::unique_ptr<method::Link> link, Errc why) noexcept {
  std::unique_ptr<IbLink> own(static_cast<IbLink*>(link.release()));
  retired_.retire(std::move(own), why);
}

// ---- Polling ----

bool IbMethod::poll(method::Scan scan, method::Acceptor& acceptor) {
  links_.send_owed_credits();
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
  listeners_.tick(now);
  retired_.tick(now);
  for (const auto& adapter : ports_.adapters()) {
    const bool has_no_link = adapter.use_count() == 1;
    adapter->tick(has_no_link);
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
    if (readable == sources_.cm_channel->fd) {
      read_cm_events(acceptor);
    } else if (readable == sources_.netlink.get()) {
      read_netlink();
    } else if (readable == sources_.connect_failed.get()) {
      read_connect_failures();
    } else {
      read_adapter_event(readable);
    }
  }
  return true;
}

void IbMethod::read_cm_events(method::Acceptor& acceptor) {
  for (int count = 0; count < cm_events_per_poll; ++count) {
    const auto event = CmEvent::read(sources_.cm_channel.get());
    if (!event) return;
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      factory_.on_request(*event, acceptor);
    } else {
      on_cm_event(*event);
    }
  }
}

// The id is that of a lingering connection, of a link or of a listener. They are tried in that order, because a
// lingering id still has its destroyed link as its `context`, and a listener's has none.
void IbMethod::on_cm_event(const CmEvent& event) {
  std::optional<DeviceId> device = retired_.end_lingering(event.id);
  if (!device) {
    auto* const link = static_cast<IbLink*>(event.id->context);
    if (link != nullptr) {
      link->on_cm_event(event);
      device = link->adapter().device().id();
      retired_.destroy_finished(Clock::now());
    } else {
      device = listeners_.drop(event.id);
    }
  }
  const bool removed = event.type == RDMA_CM_EVENT_DEVICE_REMOVAL;
  if (removed && device) ports_.abandon(*device);
  if (removed || event.type == RDMA_CM_EVENT_ADDR_CHANGE) on_ports_changed();
}

void IbMethod::read_netlink() {
  // What the messages say does not matter, and nor does it if some were lost.
  ssize_t size = 0;
  do {
    size = recv(sources_.netlink.get(), nullptr, 0, MSG_TRUNC);
  } while (size > 0);
  on_ports_changed();
}

void IbMethod::read_connect_failures() {
  eventfd_t failures = 0;
  const int status = eventfd_read(sources_.connect_failed.get(), &failures);
  if (status != 0) return;
  for (IbLink& link : links_.active()) link.check_request();
}

void IbMethod::read_adapter_event(int descriptor) {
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
    const Port* const port = ports_.find(link.adapter().device().id(), link.endpoints().port);
    auto why = why_cut_off(port, link.endpoints().local);
    if (why) link.fail({Errc::unreachable, std::move(*why)});
  }
  listeners_.follow();
}

}  // namespace bmi::ib
