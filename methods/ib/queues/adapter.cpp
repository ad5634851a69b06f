#include "ib/queues/adapter.hpp"

#include <sys/mman.h>

#include <base/check.hpp>
#include <base/fail.hpp>

namespace bmi::ib {
namespace {

/// The first links start with room for the largest eager message, twice over; the rest with the least.
constexpr unsigned first_floor = 16;
/// A link's own receives cannot be taken back, so it gets a fixed number.
constexpr unsigned unshared_window = 16;

// A client's few links should not pay for a server's thousands, so each group is larger than the last.
constexpr std::array<std::size_t, 3> group_links{8, 56, 448};

// What probes read: see quirks.hpp. Peers learn where this page is, so it lies apart from the process's other memory.
ConstBytes beacon_page() {
  constexpr std::uintptr_t apart = std::uintptr_t{1} << 30U;
  static const void* const page =
      mmap(reinterpret_cast<void*>(apart), page_bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return {static_cast<const std::byte*>(page), 1};
}

}  // namespace

Result<std::shared_ptr<Adapter>> Adapter::open(std::shared_ptr<Device> device, const PinPolicy& policy) {
  Owned<ibv_comp_channel> channel(ibv_create_comp_channel(device->context()));
  if (!channel) return base::fail_errno(errno, "cannot make a completion channel on {}", device->name());
  make_non_blocking(channel->fd);
  auto adapter = std::make_shared<Adapter>(std::move(device), policy, std::move(channel));
  TRY(adapter->pool().provide(min_window + 1));
  Device& opened = adapter->device();
  // On iWARP the answer to a READ is a WRITE.
  const Rights rights{.local_write = true, .remote_read = true, .remote_write = opened.limits().iwarp};
  auto beacon = opened.cache().reserve(opened, beacon_page(), rights, policy);
  TRY(beacon);
  adapter->beacon_ = std::move(*beacon);
  return adapter;
}

Adapter::Adapter(std::shared_ptr<Device> device, const PinPolicy& policy, Owned<ibv_comp_channel> channel)
    : device_(std::move(device)),
      policy_(policy),
      channel_(std::move(channel)),
      channel_mark_(channel_->fd),
      pool_(device_->cache(), *device_, policy_),
      budget_(pool_) {}

Extent Adapter::beacon(bool for_peer) const {
  return {Range::of(beacon_page()).begin, 1, for_peer ? beacon_.keys().remote : beacon_.keys().local};
}

QueueGroup::Shape Adapter::next_shape(bool shares_receives) const {
  QueueGroup::Shape shape{.links = group_links[std::min(groups_.size(), group_links.size() - 1)],
                          .floor = min_window,
                          .loans = shares_receives ? ReceiveBudget::lendable : 0,
                          .shares_receives = shares_receives};
  if (!pool_.is_roomy()) return shape;
  if (!shares_receives) shape.floor = std::clamp(device_->limits().queue_depth - 1, shape.floor, unshared_window);
  if (shares_receives && groups_.empty()) shape.floor = first_floor;
  return shape;
}

// On hardware the queues are locked memory too. Idle registrations give way first, and then the group's size.
Result<std::unique_ptr<QueueGroup>> Adapter::make_group(QueueGroup::Shape shape) {
  for (bool may_evict = true;;) {
    auto group = QueueGroup::create(*device_, channel_.get(), pool_, shape);
    if (group || group.error().code != Errc::no_resources) return group;
    const bool has_evicted = may_evict && device_->cache().evict_idle();
    may_evict = false;
    if (has_evicted) continue;
    if (shape.links == 1) return group;
    shape.links /= 2;
  }
}

Result<QueueGroup*> Adapter::admit() {
  auto found = std::ranges::find_if(groups_, &QueueGroup::has_room);
  if (found == groups_.end()) {
    const bool shares = device_->limits().shared_receives > 0;
    auto group = make_group(next_shape(shares));
    if (!group && shares) group = make_group(next_shape(false));
    TRY(group);
    found = groups_.insert(groups_.end(), std::move(*group));
  }
  TRY(pool_.provide(budget_.total().claim + (*found)->shape().floor + 1));
  return found->get();
}

bool Adapter::arm() {
  return std::ranges::all_of(groups_, [](const auto& group) { return group->arm(); });
}

void Adapter::read_event() {
  ibv_cq* queue = nullptr;
  void* group = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &group) == 0) static_cast<QueueGroup*>(group)->on_event();
}

void Adapter::tick(bool unused) {
  pool_.tick();
  // Such a group has lost too many of its receives with queue pairs that were destroyed.
  std::erase_if(groups_, [](const auto& group) { return group->empty() && !group->has_room(); });
  while (groups_.size() > 1 && groups_.back()->empty()) groups_.pop_back();
  if (!unused || !pool_.has_grown()) return;
  groups_.clear();
  pool_.clear();
  (void)pool_.provide(min_window + 1);  // If it fails, the next link tries again and reports it.
}

void Adapter::check_invariants(const AdapterUsage& links) const {
  std::size_t receive_buffers = links.own_receive_buffers;
  std::size_t shared_promises = 0;
  for (const auto& group : groups_) {
    group->check_invariants();
    const ReceiveQueue* const shared = group->receives();
    if (shared == nullptr) continue;
    receive_buffers += shared->buffers_held();
    shared_promises += shared->promised();
  }
  BMI_CHECK(shared_promises == links.shared_promises);
  BMI_CHECK(budget_.total() == links.share);
  pool_.check_invariants(links.send_buffers, receive_buffers);
}

}  // namespace bmi::ib
