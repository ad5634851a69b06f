#include "ib/connect/incoming.hpp"

#include <sys/resource.h>

#include <base/fail.hpp>

#include "ib/connect/cm_connection.hpp"
#include "ib/device/host.hpp"

namespace bmi::ib {

Result<CmIncoming::Slot> CmIncoming::take_slot() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::atomic<std::size_t>& count = Host::instance().waiting_descriptors();
  const std::size_t others = count.fetch_add(1);
  Slot slot(&count);
  if (others < limit.rlim_cur / 4) return slot;
  return base::fail(Errc::no_resources,
                    "{} requests already wait for busy contexts of a group, and hold a quarter of the descriptors; "
                    "poll every context, or raise `ulimit -n`",
                    others);
}

Result<std::unique_ptr<CmIncoming>> CmIncoming::make(Owned<rdma_cm_id> id, const Hello& offer) {
  auto slot = take_slot();
  if (!slot) {
    reject(id.get(), Refusal::resources);
    return slot.error();
  }
  const auto refuse = [&] {
    const int error = errno;
    reject(id.get(), Refusal::resources);
    return base::fail_errno(error, "cannot hand it to a context of the group");
  };
  Owned<rdma_event_channel> channel(rdma_create_event_channel());
  if (!channel) return refuse();
  auto incoming = std::make_unique<CmIncoming>(std::move(*slot), std::move(channel), offer);
  const int status = rdma_migrate_id(id.get(), incoming->channel_.get());
  if (status != 0) return refuse();
  incoming->id_ = std::move(id);
  return incoming;
}

CmIncoming::CmIncoming(Slot slot, Owned<rdma_event_channel> channel, const Hello& offer)
    : slot_(std::move(slot)), channel_(std::move(channel)), mark_(channel_->fd), offer_(offer) {}

CmIncoming::~CmIncoming() {
  if (id_) reject(id_.get(), Refusal::not_taken);
}

Result<Owned<rdma_cm_id>> CmIncoming::move_to(CmChannel& channel) {
  TRY(channel.take_over(*id_));
  return std::move(id_);
}

}  // namespace bmi::ib
