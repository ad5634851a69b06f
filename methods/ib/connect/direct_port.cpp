#include "ib/connect/direct_port.hpp"

#include <endian.h>

#include <base/fail.hpp>
#include <bit>

namespace bmi::ib {
namespace {

constexpr int datagrams_per_poll = 16;
constexpr std::size_t max_waiting = 256;

}  // namespace

DirectPort::DirectPort(std::shared_ptr<Device> device, const Port& port, Partition partition, const Options& options,
                       std::shared_ptr<const Wakeup> wakeup)
    : device_(std::move(device)),
      name_(port.name),
      number_(port.number),
      partition_(partition),
      own_(*port.fabric_address),
      traffic_class_(options.traffic_class.value_or(0)),
      service_level_(options.service_level.value_or(0)),
      wakeup_(std::move(wakeup)),
      has_ip_(port.fabric == Fabric::roce && !port.addresses.empty()),
      handles_(device_, wakeup_),
      queue_(device_, number_) {}

Result<void> DirectPort::open(const PinPolicy& policy) {
  const auto attributes = device_->query(number_);
  TRY(attributes);
  needs_global_route_ = own_.lid == Lid::none || (attributes->flags & IBV_QPF_GRH_REQUIRED) != 0;
  const auto index = find_partition();
  if (!index) {
    return base::fail(Errc::unreachable, "{} is not in the partition {:#06x}; see the subnet manager's partitions.conf",
                      name_, static_cast<unsigned>(partition_));
  }
  partition_index_ = *index;
  TRY(queue_.open(policy));
  return queue_.start(partition_index_);
}

std::optional<std::uint16_t> DirectPort::key_at(std::uint16_t index) const {
  __be16 entry = 0;
  const int status = ibv_query_pkey(device_->context(), number_, index, &entry);
  return status == 0 ? std::optional(be16toh(entry)) : std::nullopt;
}

// Two limited members cannot talk, so a full membership is the better.
std::optional<std::uint16_t> DirectPort::find_partition() const {
  if (own_.lid == Lid::none) return 0;
  std::optional<std::uint16_t> limited;
  for (std::uint16_t index = 0; index < UINT16_MAX; ++index) {
    const auto key = key_at(index);
    if (!key) break;
    if (partition_of(*key) != partition_) continue;
    if ((*key & full_member_bit) != 0) return index;
    limited = index;
  }
  return limited;
}

void DirectPort::follow(const Port& port) {
  has_ip_ = port.fabric == Fabric::roce && !port.addresses.empty();
  if (!port.fabric_address || !port.is_active()) return;
  if (own_ != *port.fabric_address) handles_.clear();
  own_ = *port.fabric_address;
  // Each entry that is read is a question to the firmware.
  if (own_.lid == Lid::none || partition_of(key_at(partition_index_).value_or(0)) == partition_) return;
  const std::uint16_t index = find_partition().value_or(partition_index_);
  if (index == partition_index_) return;
  partition_index_ = index;
  std::ignore = queue_.start(index);  // If it fails, tick() tries again.
}

ibv_ah_attr DirectPort::path_to(const DatagramPeer& peer, bool global) const {
  constexpr std::uint8_t hops = 64;
  const bool is_roce = own_.lid == Lid::none;
  ibv_ah_attr path{.dlid = static_cast<std::uint16_t>(peer.lid),
                   .sl = is_roce ? std::uint8_t{0} : service_level_,
                   .is_global = static_cast<std::uint8_t>(global),
                   .port_num = number_};
  if (!global) return path;
  path.grh = {.dgid = std::bit_cast<ibv_gid>(peer.gid),
              .sgid_index = own_.gid_index,
              .hop_limit = is_roce ? hops : std::uint8_t{1},
              .traffic_class = is_roce ? traffic_class_ : std::uint8_t{0}};
  return path;
}

// ---- Sending ----

// Every datagram has a global route. So a port that has the same LID on another fabric drops it, and the receiver
// learns the sender's GID.
std::shared_ptr<const AddressHandle> DirectPort::send(const DatagramPeer& to, const Datagram& datagram) {
  auto handle = handles_.get(path_to(to, true), datagram.kind == Datagram::Kind::knock);
  if (handle == nullptr) return nullptr;
  if (handle->state() != AddressHandle::State::pending) {
    send_with(handle, to, datagram);
  } else if (waiting_.size() < max_waiting) {
    waiting_.push_back({handle, to, datagram});
  }
  return handle;
}

void DirectPort::send_with(const std::shared_ptr<const AddressHandle>& handle, const DatagramPeer& to,
                           const Datagram& datagram) noexcept {
  if (handle == nullptr || handle->state() != AddressHandle::State::ready || !queue_.is_running()) return;
  queue_.send(handle, to.queue_pair, datagram);
}

void DirectPort::send_waiting() {
  std::erase_if(waiting_, [&](const Waiting& waiting) {
    if (waiting.handle->state() == AddressHandle::State::pending) return false;
    send_with(waiting.handle, waiting.to, waiting.datagram);
    return true;
  });
}

void DirectPort::refuse(const DatagramPeer& to, ConnectionId id, Refusal why) {
  send(to, {.kind = Datagram::Kind::answer, .connection = static_cast<std::uint64_t>(id), .hello = {.refusal = why}});
}

// ---- Receiving ----

void DirectPort::poll(std::vector<Request>& requests) {
  send_waiting();
  for (int count = 0; count < datagrams_per_poll; ++count) {
    const auto arrival = queue_.receive();
    if (!arrival) return;
    // Signalled before the last is taken, as that may run out of memory.
    if (count + 1 == datagrams_per_poll) wakeup_->signal();
    if (arrival->to == own_.gid) take(*arrival, requests);
  }
}

void DirectPort::take(DatagramQueue::Arrival arrival, std::vector<Request>& requests) {
  using Kind = Datagram::Kind;
  const Datagram& datagram = arrival.datagram;
  // On RoCE the completion's LID means nothing.
  if (own_.lid == Lid::none) arrival.from.lid = Lid::none;
  if (datagram.kind == Kind::knock) {
    // Any version is answered, so that its dialler can name ours.
    if (listening_) send(arrival.from, {.kind = Kind::present, .connection = datagram.connection});
    return;
  }

  const bool is_from_dialler = datagram.kind == Kind::request || datagram.kind == Kind::dialler_closes;
  const auto found = connections_.find({datagram.id(), is_from_dialler ? Role::listener : Role::dialler});
  if (found != connections_.end()) return found->second->on_datagram(datagram, arrival.from);
  if (!listening_ || !is_from_dialler || datagram.version != wire_version) return;

  const auto handed_on = find_handed_on(datagram.id());
  if (datagram.kind == Kind::dialler_closes) {
    if (handed_on != nullptr) handed_on->on_closed();
    return;
  }
  if (handed_on != nullptr && handed_on->state() == WaitingRequest::State::refused) {
    return refuse(arrival.from, datagram.id(), Refusal::resources);
  }
  if (handed_on != nullptr) return handed_on->on_asked(Clock::now());

  const bool is_repeated =
      std::ranges::any_of(requests, [&](const Request& earlier) { return earlier.datagram.id() == datagram.id(); });
  // Accepting would wait until the neighbour is found. The dialler will ask again.
  const auto handle = handles_.get(path_to(arrival.from, true), false);
  const bool knows_neighbour = handle != nullptr && handle->state() == AddressHandle::State::ready;
  if (!is_repeated && knows_neighbour) requests.push_back({datagram, arrival.from});
}

void DirectPort::tick(Clock::time_point now) {
  handles_.tick(now);
  std::erase_if(handed_on_, [&](const auto& entry) {
    const WaitingRequest::State state = entry.second->state();
    if (state == WaitingRequest::State::refused) return !entry.second->is_wanted(now);
    return state == WaitingRequest::State::released;
  });
  if (queue_.has_stopped()) broken_ = !queue_.start(partition_index_);
}

// ---- Groups ----

std::shared_ptr<WaitingRequest> DirectPort::let_wait(const Request& request) {
  auto waiting = std::make_shared<WaitingRequest>();
  waiting->on_asked(Clock::now());
  handed_on_[request.datagram.id()] = waiting;
  return waiting;
}

std::shared_ptr<WaitingRequest> DirectPort::find_handed_on(ConnectionId id) const {
  const auto found = handed_on_.find(id);
  if (found == handed_on_.end() || found->second->state() == WaitingRequest::State::released) return nullptr;
  return found->second;
}

bool DirectPort::answer_again(const Request& request) {
  const auto found = connections_.find({request.datagram.id(), Role::listener});
  if (found == connections_.end()) return false;
  found->second->on_datagram(request.datagram, request.from);
  return true;
}

}  // namespace bmi::ib
