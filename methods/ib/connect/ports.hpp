// The host's ports as one context sees them: which it may use, and its adapter for each HCA.
#pragma once

#include "ib/device/host.hpp"
#include "ib/queues/adapter.hpp"
#include "ib/topology/selector.hpp"

namespace bmi::ib {

class Ports {
 public:
  /// `poller` is an epoll set, which gets each adapter's descriptors, under their own numbers.
  Ports(const Options& options, Selector selector, PortList ports, int poller);

  /// Fails if the selector selects nothing, or names a port whose HCA cannot be used.
  Result<void> check_selection();

  [[nodiscard]] std::span<const Port> all() const { return ports_; }
  [[nodiscard]] const Selector& selector() const { return selector_; }
  [[nodiscard]] const Port* find(const DeviceId& device, std::uint8_t number) const;

  /// Opens the HCA if need be. After a failure its ports have a fault, for a while.
  Result<std::shared_ptr<Adapter>> adapter_for(const Port& port);
  [[nodiscard]] std::span<const std::shared_ptr<Adapter>> adapters() const { return adapters_; }
  [[nodiscard]] bool uses(const Device& device) const {
    return std::ranges::any_of(adapters_, [&](const auto& adapter) { return &adapter->device() == &device; });
  }

  /// Returns whether anything may have changed.
  bool update(Clock::time_point now);
  /// For an HCA that is on its way out, but may still be listed.
  void abandon(const DeviceId& device);

  void log(LogLevel level, std::string_view line) const;

 private:
  struct Fault {
    std::string message;
    Clock::time_point until;
  };

  Result<std::shared_ptr<Adapter>> open_adapter(const Port& port);
  void note_fault(const DeviceId& device, std::string message);
  void rebuild();

  const Options& options_;
  Selector selector_;
  PinPolicy policy_;
  int poller_;
  PortList source_;
  std::vector<Port> ports_;  ///< `source_`, with the faults.
  std::map<DeviceId, Fault> faults_;
  std::vector<std::shared_ptr<Adapter>> adapters_;
  bool changed_ = false;
};

}  // namespace bmi::ib
