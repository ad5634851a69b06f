#include "ib/device/host.hpp"

#include <net/if.h>
#include <pthread.h>

#include <base/fail.hpp>

#include "ib/topology/inventory.hpp"
#include "ib/topology/sysfs.hpp"

namespace bmi::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto settling_time = 2s;
/// Most changes show at once, and each look asks every HCA's firmware. So the pauses grow from this.
constexpr auto shortest_interval = 50ms;
/// Nothing announces a new HCA to a process that does not use it yet.
constexpr auto settled_interval = 1s;
/// Nor an InfiniBand port that comes up and has no interface. Looking for that asks the firmware.
constexpr auto down_port_interval = 5s;
/// After a scan that ran out of descriptors or memory.
constexpr auto retry_interval = 250ms;

// A child leaks its parent's, whose locks may be held and whose handles are not its own.
std::atomic<Host*> current_host = nullptr;

void prepare_for_fork() {
  if (Host* const host = current_host) host->cache().prepare_for_fork();
}

[[maybe_unused]] const int host_fork_handler =
    pthread_atfork(prepare_for_fork, nullptr, [] { current_host = nullptr; });

/// librdmacm opens each HCA that an id is bound to, and closes a removed one only when it lists them.
/// A driver that cannot revoke its handles waits for that.
void let_librdmacm_close_removed_devices() {
  if (ibv_context** const list = rdma_get_devices(nullptr)) rdma_free_devices(list);
}

std::vector<base::InterfaceAddress> read_addresses() {
  errno = 0;
  std::vector<base::InterfaceAddress> addresses = base::interface_addresses();
  if (addresses.empty()) note_failed_read(errno);
  return addresses;
}

}  // namespace

Host& Host::instance() {
  Host* host = current_host;
  if (host != nullptr) return *host;
  auto made = std::make_unique<Host>();
  return current_host.compare_exchange_strong(host, made.get()) ? *made.release() : *host;
}

Host* Host::existing() { return current_host; }

Result<std::shared_ptr<Device>> Host::open(const Port& port) {
  const std::scoped_lock lock(mutex_);
  if (auto device = open_[port.device].lock(); device && !device->is_dead() && !device->is_outdated()) return device;
  auto device = Device::open(port, cache_);
  if (device) open_[port.device] = *device;
  return device;
}

// An HCA or an address that could not be read would seem to have gone, and its links would be cut. So nothing changes
// until all has been read.
Result<void> Host::rescan(Clock::time_point now) {
  looked_at_ = now;
  owes_scan_ = true;
  const ShortageWatch watch;
  std::vector<DeviceId> devices = list_devices("/sys");
  auto ports = std::make_shared<const std::vector<Port>>(devices.empty() ? std::vector<Port>{}
                                                                         : list_ports("/sys", read_addresses()));
  TRY(watch.check());

  std::set<unsigned> numbers;
  bool lacks_number = false;
  for (const Port& port : *ports) {
    for (const std::string& interface : port.interfaces) {
      // This needs a socket, and glibc hides why it got none.
      const unsigned number = if_nametoindex(interface.c_str());
      if (number == 0 && errno != ENODEV) lacks_number = true;
      numbers.insert(number);
    }
  }

  if (!std::ranges::includes(devices_, devices)) listing_thread_.list();
  const bool has_lost_one = !std::ranges::includes(devices, devices_);
  devices_ = std::move(devices);
  ports_ = std::move(ports);
  interface_numbers_ = std::move(numbers);
  down_ports_read_at_ = now;
  owes_scan_ = lacks_number;
  if (!has_lost_one) return {};
  std::erase_if(open_, [&](const auto& entry) { return !std::ranges::binary_search(devices_, entry.first); });
  let_librdmacm_close_removed_devices();
  return {};
}

Result<PortList> Host::scan() {
  const std::scoped_lock lock(mutex_);
  TRY(rescan(Clock::now()));
  return ports_;
}

PortList Host::ports(Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  if (owes_scan_) {
    if (now >= looked_at_ + retry_interval) std::ignore = rescan(now);
  } else if (looked_at_ < settled_at_) {
    const Clock::time_point changed_at = settled_at_ - settling_time;
    const auto pause = looked_at_ > changed_at ? (looked_at_ - changed_at) / 2 : Clock::duration{};
    if (now >= looked_at_ + shortest_interval + pause) std::ignore = rescan(now);
  } else if (now >= looked_at_ + settled_interval) {
    looked_at_ = now;
    const bool reads_down_ports = now >= down_ports_read_at_ + down_port_interval;
    if (reads_down_ports) down_ports_read_at_ = now;
    if (list_devices("/sys") != devices_ || (reads_down_ports && has_a_port_come_up("/sys", *ports_))) {
      settled_at_ = now + settling_time;
      std::ignore = rescan(now);
    }
  }
  return ports_;
}

// In doubt it does, since the kernel will not tell of that change again.
bool Host::concerns_a_port(unsigned interface_number) {
  const std::scoped_lock lock(mutex_);
  if (interface_numbers_.contains(interface_number)) return true;
  std::array<char, IF_NAMESIZE> name{};
  const bool has_name = if_indextoname(interface_number, name.data()) != nullptr;
  if (!has_name) return errno != ENXIO;
  const ShortageWatch watch;
  return ib::concerns_a_port("/sys", name.data(), *ports_) || !watch.check();
}

void Host::note_change(Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  if (looked_at_ >= settled_at_) looked_at_ = {};
  settled_at_ = now + settling_time;
}

PinPolicy pin_policy(const Options& options) {
  const std::size_t memory_bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes();
  const std::size_t wanted = options.pin_limit != 0 ? options.pin_limit : memory_bytes;
  return {.limit_bytes = std::min(wanted, locked_memory_limit().value_or(wanted)),
          .watch = options.registration_cache,
          .fork_safety = ensure_fork_safety()};
}

}  // namespace bmi::ib
