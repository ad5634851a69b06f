// What the contexts of one process share: the list of ports, the open HCAs and the cache.
#pragma once

#include <bmi/options.hpp>
#include <set>

#include "ib/device/device.hpp"
#include "ib/device/listing_thread.hpp"

namespace bmi::ib {

using PortList = std::shared_ptr<const std::vector<Port>>;

/// Safe from any thread.
class Host {
 public:
  /// A forked child starts with a new one.
  static Host& instance();
  /// Null until instance() has made one. Unlike that, it needs no memory.
  [[nodiscard]] static Host* existing();

  [[nodiscard]] Cache& cache() { return cache_; }
  /// How many descriptors are held by requests that wait for a context of a group.
  [[nodiscard]] std::atomic<std::size_t>& waiting_descriptors() { return waiting_descriptors_; }
  Result<std::shared_ptr<Device>> open(const Port& port);

  /// The ports as they are now. If it fails for lack of descriptors or memory, ports() keeps its list and tries again.
  [[nodiscard]] Result<PortList> scan();
  /// The ports as they lately were. The list is the same object until it is read again. A scan() must have succeeded.
  [[nodiscard]] PortList ports(Clock::time_point now);
  /// Whether a change to that network interface can change the ports.
  [[nodiscard]] bool concerns_a_port(unsigned interface_number);
  /// The kernel has told of a change. Not all of it shows at once, so ports() looks again for a while.
  void note_change(Clock::time_point now);

 private:
  Result<void> rescan(Clock::time_point now);

  Cache cache_;
  std::atomic<std::size_t> waiting_descriptors_ = 0;
  std::mutex mutex_;
  std::map<DeviceId, std::weak_ptr<Device>> open_;
  ListingThread listing_thread_;
  std::vector<DeviceId> devices_;
  PortList ports_;
  std::set<unsigned> interface_numbers_;  ///< Of the ports. They outlast an interface's name.
  Clock::time_point down_ports_read_at_;
  Clock::time_point looked_at_;
  Clock::time_point settled_at_;
  bool owes_scan_ = false;  ///< The last one was cut short.
};

[[nodiscard]] PinPolicy pin_policy(const Options& options);

}  // namespace bmi::ib
