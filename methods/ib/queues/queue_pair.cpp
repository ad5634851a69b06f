#include "ib/queues/queue_pair.hpp"

#include <base/fail.hpp>

namespace bmi::ib {

QueuePair::QueuePair(Adapter& adapter, std::uint8_t port, CompletionHandler& handler)
    : adapter_(adapter), port_(port), handler_(handler), sends_(adapter.pool(), adapter.device().limits()) {}

// This runs before the queues' destructors, which give the buffers that were posted back to the pool.
QueuePair::~QueuePair() {
  if (handle_) group_->remove(std::move(handle_));
}

Result<void> QueuePair::create() {
  Device& device = adapter_.device();
  const auto port = device.query(port_);
  TRY(port);
  port_mtu_ = std::clamp(port->active_mtu, IBV_MTU_256, IBV_MTU_4096);
  max_request_bytes_ = port->max_msg_sz != 0 ? port->max_msg_sz : UINT32_MAX;

  const auto group = adapter_.admit();
  TRY(group);
  group_ = *group;
  ibv_qp_init_attr attributes = group_->queue_pair_attributes(device.limits());
  auto created = device.create_queue_pair(attributes);
  TRY(created);
  handle_ = std::move(*created);

  sends_.attach(handle_.get(), attributes.cap.max_inline_data);
  receives_ = group_->receives();
  if (receives_ == nullptr) {
    // One receive for each credit, and one for a note.
    receives_ = &own_receives_.emplace(adapter_.pool(), group_->shape().floor + 1);
    receives_->attach(handle_.get());
  }
  group_->add(*handle_, handler_);
  return {};
}

CutLimits QueuePair::cut_limits(ibv_wr_opcode opcode) const {
  const DeviceLimits& limits = adapter_.device().limits();
  return {.entries = opcode == IBV_WR_RDMA_READ ? limits.read_entries : limits.write_entries,
          .bytes = max_request_bytes_};
}

void QueuePair::check_invariants(AdapterUsage& usage) const {
  sends_.check_invariants();
  usage.send_buffers += sends_.buffers_held();
  if (!own_receives_) return;
  own_receives_->check_invariants();
  usage.own_receive_buffers += own_receives_->buffers_held();
}

}  // namespace bmi::ib
