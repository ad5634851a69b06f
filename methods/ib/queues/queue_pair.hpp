// One link's queue pair, its place in a group, and its two queues of requests.
#pragma once

#include "ib/queues/adapter.hpp"
#include "ib/queues/send_queue.hpp"

namespace bmi::ib {

class QueuePair {
 public:
  /// It has no verbs queue pair until create(). From then on its completions go to `handler`.
  QueuePair(Adapter& adapter, std::uint8_t port, CompletionHandler& handler);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  /// Afterwards the HCA touches no memory through it.
  ~QueuePair();

  Result<void> create();
  [[nodiscard]] bool exists() const { return handle_ != nullptr; }
  [[nodiscard]] Adapter& adapter() const { return adapter_; }
  [[nodiscard]] SendQueue& sends() { return sends_; }

  // ---- After create() ----

  [[nodiscard]] ibv_qp& handle() const { return *handle_; }
  [[nodiscard]] QueueGroup& group() const { return *group_; }
  /// The group's shared queue, or else this pair's own.
  [[nodiscard]] ReceiveQueue& receives() const { return *receives_; }
  [[nodiscard]] ibv_mtu port_mtu() const { return port_mtu_; }
  [[nodiscard]] CutLimits cut_limits(ibv_wr_opcode opcode) const;

  /// Takes the place that the peer has named for our probes to read.
  void set_peer_beacon(Extent beacon) { peer_beacon_ = beacon; }
  /// Queues a READ that the peer's HCA answers by itself, after all that came before it.
  void add_probe() { sends_.add_probe(adapter_.beacon(false), peer_beacon_); }

  /// Stops the queue pair without destroying it, and gives it away.
  [[nodiscard]] QueueGroup::ResetPair give_up() { return group_->reset(std::move(handle_)); }

  /// Checks its own queues, and adds the buffers that they hold to `usage`.
  void check_invariants(AdapterUsage& usage) const;

 private:
  Adapter& adapter_;
  std::uint8_t port_;
  CompletionHandler& handler_;

  SendQueue sends_;
  std::optional<ReceiveQueue> own_receives_;
  ReceiveQueue* receives_ = nullptr;
  QueueGroup* group_ = nullptr;
  Owned<ibv_qp> handle_;

  ibv_mtu port_mtu_ = IBV_MTU_256;
  std::uint32_t max_request_bytes_ = 0;
  Extent peer_beacon_;
};

}  // namespace bmi::ib
