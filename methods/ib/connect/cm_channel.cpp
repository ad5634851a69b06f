#include "ib/connect/cm_channel.hpp"

#include <base/fail.hpp>

#include "ib/queues/wire.hpp"

namespace bmi::ib {
namespace {

// Reasons for a rejection, from the InfiniBand specification.
constexpr int no_such_service = 8;
constexpr int stale_connection = 10;
constexpr int rejected_by_program = 28;

}  // namespace

Error nothing_listens() { return {Errc::peer_lost, "nothing listens there"}; }

Error CmEvent::as_failure() const {
  const std::string why = status < 0 ? std::generic_category().message(-status) : fmt::format("status {}", status);
  switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
      return base::fail(Errc::unreachable, "no host answers at that address ({}); check its port, and try ping", why);
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return base::fail(Errc::unreachable, "the fabric has no path to it ({}); check the subnet manager", why);
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
      return base::fail(Errc::unreachable, "no HCA answers there ({}); check that the address is an RDMA port's", why);
    case RDMA_CM_EVENT_REJECTED:
      if (const auto hello = parse_hello(private_data); !hello && hello.error().code != Errc::protocol) {
        return hello.error();
      }
      if (status == no_such_service || status == -ECONNREFUSED) return nothing_listens();
      if (status == stale_connection) return {Errc::unreachable, "the peer still holds an earlier connection"};
      // The peer's kernel gives this reason too, for a request that came in on a port without the address.
      if (status == rejected_by_program) {
        return {Errc::unreachable,
                "the connection was rejected; if the peer has several ports on one subnet, another may have answered "
                "for that address: set arp_ignore=1 there, or list a tcp address too"};
      }
      return base::fail(Errc::unreachable, "the connection was rejected ({})", why);
    case RDMA_CM_EVENT_DISCONNECTED: return {Errc::peer_lost, "the peer closed the connection"};
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return {Errc::unreachable, "the HCA was removed"};
    case RDMA_CM_EVENT_ADDR_CHANGE: return {Errc::unreachable, "its address moved to another port"};
    default: return base::fail(Errc::system, "unexpected {} ({})", rdma_event_str(type), why);
  }
}

Result<void> CmChannel::open() {
  Owned<rdma_event_channel> channel(rdma_create_event_channel());
  if (!channel) {
    Error error = base::fail_errno(errno,
                                   "this host has an HCA, but rdma_cm cannot use it (it needs ibverbs-providers, the "
                                   "module rdma_ucm, and access to /dev/infiniband)");
    if (error.code != Errc::no_resources) error.code = Errc::unavailable;
    failure_ = error;
    return error;
  }
  make_non_blocking(channel->fd);
  mark_.emplace(channel->fd);
  channel_ = std::move(channel);
  failure_.reset();
  return {};
}

void CmChannel::close() {
  mark_.reset();
  channel_.reset();
}

Result<Owned<rdma_cm_id>> CmChannel::create_id(const Port& port) {
  if (failure_) return *failure_;
  rdma_cm_id* created = nullptr;
  const int status = rdma_create_id(channel_.get(), &created, nullptr, RDMA_PS_TCP);
  if (status != 0) return last_error("cannot make a connection id");
  Owned<rdma_cm_id> id(created);
  // On InfiniBand this would be a class of service to ask the subnet manager for.
  if (!traffic_class_ || port.fabric == Fabric::infiniband) return id;
  const int set =
      rdma_set_option(created, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*traffic_class_, sizeof *traffic_class_);
  if (set != 0) return base::fail_errno(errno, "cannot set the traffic class");
  return id;
}

Result<void> CmChannel::take_over(rdma_cm_id& id) {
  if (failure_) return *failure_;
  const int status = rdma_migrate_id(&id, channel_.get());
  if (status != 0) return last_error("cannot take the connection from the group's listener");
  return {};
}

Error CmChannel::last_error(std::string_view what) const {
  const int error = errno;
  // read() then meets the same refusal.
  if (error == EACCES) wakeup_.signal();
  return base::fail_errno(error, "{}", what);
}

std::optional<CmEvent> CmChannel::read() {
  if (failure_) return std::nullopt;
  // The room comes first, as a request that was taken and then dropped would leak its id.
  std::vector<std::byte> private_data;
  private_data.reserve(UINT8_MAX);
  rdma_cm_event* raw = nullptr;
  const int status = rdma_get_cm_event(channel_.get(), &raw);
  if (status != 0) {
    if (errno == EACCES)
      failure_ = {Errc::system, "the process's credentials have changed, which ends its RDMA connections"};
    return std::nullopt;
  }
  const std::unique_ptr<rdma_cm_event, int (*)(rdma_cm_event*)> event(raw, rdma_ack_cm_event);
  const auto* const data = static_cast<const std::byte*>(event->param.conn.private_data);
  const std::size_t size = data != nullptr ? event->param.conn.private_data_len : 0;
  private_data.assign(data, data + size);
  return CmEvent{event->id, event->event, event->status, std::move(private_data)};
}

}  // namespace bmi::ib
