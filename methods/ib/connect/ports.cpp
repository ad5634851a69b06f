#include "ib/connect/ports.hpp"

#include <sys/epoll.h>

#include <base/fail.hpp>
#include <base/text.hpp>

#include "ib/topology/plan.hpp"

namespace bmi::ib {
namespace {

/// A new HCA is listed before udev lets users open it, and locked memory can come free.
constexpr std::chrono::seconds fault_lifetime{5};

std::array<int, 2> descriptors_of(const Adapter& adapter) {
  return {adapter.descriptor(), adapter.device().context()->async_fd};
}

}  // namespace

Ports::Ports(const Options& options, Selector selector, PortList ports, int poller)
    : options_(options),
      selector_(std::move(selector)),
      policy_(pin_policy(options)),
      poller_(poller),
      source_(std::move(ports)),
      ports_(*source_) {}

void Ports::log(LogLevel level, std::string_view line) const {
  if (options_.log) options_.log(level, base::printable(line));
}

Result<void> Ports::check_selection() {
  if (std::ranges::none_of(ports_, [&](const Port& port) { return selector_.selects(port); })) {
    return base::fail(Errc::invalid_argument,
                      "devices \"{}\" selects no port; this host has {}; tcp's rails are chosen by `interfaces`",
                      base::printable(options_.devices), base::printable(describe_ports(ports_)));
  }
  for (const std::string& item : selector_.unmatched(ports_)) {
    log(LogLevel::info, fmt::format("devices: \"{}\" matches nothing on this host", item));
  }
  for (const Port& port : ports_) {
    const bool named = selector_.names(port);
    if (named && port.fabric != Fabric::other) {
      const auto adapter = open_adapter(port);
      if (!adapter) {
        const Errc code = adapter.error().code == Errc::no_resources ? Errc::no_resources : Errc::system;
        return base::fail(code, "`devices` names {}, which cannot be used: {}", port.name, adapter.error().message);
      }
    }
    if (const auto why = why_unusable(port); why && selector_.selects(port)) {
      log(named ? LogLevel::warning : LogLevel::info, fmt::format("not using {} for now: {}", port.name, *why));
    }
  }
  return {};
}

const Port* Ports::find(const DeviceId& device, std::uint8_t number) const {
  const auto found =
      std::ranges::find_if(ports_, [&](const Port& port) { return port.device == device && port.number == number; });
  return found == ports_.end() ? nullptr : &*found;
}

// ---- Adapters ----

Result<std::shared_ptr<Adapter>> Ports::open_adapter(const Port& port) {
  for (const auto& adapter : adapters_) {
    if (adapter->device().id() == port.device) return adapter;
  }
  auto device = Host::instance().open(port);
  TRY(device);
  auto adapter = Adapter::open(std::move(*device), policy_);
  TRY(adapter);
  adapters_.reserve(adapters_.size() + 1);  // The device's descriptor outlives an adapter, and cannot be added twice.
  for (const int descriptor : descriptors_of(**adapter)) {
    epoll_event event{EPOLLIN, {.fd = descriptor}};
    if (epoll_ctl(poller_, EPOLL_CTL_ADD, descriptor, &event) != 0) {
      return base::fail_errno(errno, "cannot watch {}", port.hca);
    }
  }
  return adapters_.emplace_back(std::move(*adapter));
}

Result<std::shared_ptr<Adapter>> Ports::adapter_for(const Port& port) {
  if (!port.fault.empty()) return Error{Errc::unreachable, port.fault};
  auto adapter = open_adapter(port);
  if (adapter) return adapter;
  if (!faults_.contains(port.device)) {
    log(LogLevel::warning, fmt::format("not using {}: {}", port.hca, adapter.error().message));
  }
  note_fault(port.device, adapter.error().message);
  return adapter;
}

void Ports::note_fault(const DeviceId& device, std::string message) {
  for (Port& port : ports_) {
    if (port.device == device) port.fault = message;
  }
  faults_[device] = {std::move(message), Clock::now() + fault_lifetime};
}

void Ports::abandon(const DeviceId& device) {
  note_fault(device, "the HCA was removed, or has failed");
  changed_ = true;
}

// ---- Change ----

bool Ports::update(Clock::time_point now) {
  for (const auto& adapter : adapters_) {
    if (adapter->device().is_dead()) abandon(adapter->device().id());
    if (adapter->device().is_outdated()) changed_ = true;
  }
  for (auto& [device, fault] : faults_) {
    if (fault.message.empty() || now < fault.until) continue;
    fault.message.clear();
    changed_ = true;
  }
  if (PortList latest = Host::instance().ports(now); latest != source_) {
    source_ = std::move(latest);
    changed_ = true;
  }
  if (changed_) rebuild();
  return std::exchange(changed_, false);
}

void Ports::rebuild() {
  ports_ = *source_;
  std::erase_if(faults_,
                [&](const auto& entry) { return std::ranges::count(ports_, entry.first, &Port::device) == 0; });
  for (Port& port : ports_) {
    if (const auto found = faults_.find(port.device); found != faults_.end()) port.fault = found->second.message;
  }
  // Its links keep an adapter for as long as they live.
  std::erase_if(adapters_, [&](const auto& adapter) {
    const auto port = std::ranges::find(ports_, adapter->device().id(), &Port::device);
    if (port != ports_.end() && port->fault.empty() && !adapter->device().is_outdated()) return false;
    for (const int descriptor : descriptors_of(*adapter)) epoll_ctl(poller_, EPOLL_CTL_DEL, descriptor, nullptr);
    return true;
  });
}

}  // namespace bmi::ib
