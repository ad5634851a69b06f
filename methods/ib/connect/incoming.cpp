#include "ib/connect/incoming.hpp"

#include <base/fail.hpp>

#include "ib/connect/cm_connection.hpp"

namespace bmi::ib {

Result<std::unique_ptr<CmIncoming>> CmIncoming::make(Owned<rdma_cm_id> id, const Hello& offer) {
  const auto refuse = [&] {
    const int error = errno;
    reject(id.get(), Refusal::resources);
    return base::fail_errno(error, "cannot hand it to a context of the group");
  };
  Owned<rdma_event_channel> channel(rdma_create_event_channel());
  if (!channel) return refuse();
  auto incoming = std::make_unique<CmIncoming>(std::move(channel), offer);
  const int status = rdma_migrate_id(id.get(), incoming->channel_.get());
  if (status != 0) return refuse();
  incoming->id_ = std::move(id);
  return incoming;
}

CmIncoming::CmIncoming(Owned<rdma_event_channel> channel, const Hello& offer)
    : channel_(std::move(channel)), mark_(channel_->fd), offer_(offer) {}

CmIncoming::~CmIncoming() {
  if (id_) reject(id_.get(), Refusal::not_taken);
}

Result<Owned<rdma_cm_id>> CmIncoming::move_to(CmChannel& channel) {
  TRY(channel.take_over(*id_));
  return std::move(id_);
}

}  // namespace bmi::ib
