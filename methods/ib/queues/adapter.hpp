// One context's share of one HCA: its buffers, its groups of links, and the receives that it can lend.
#pragma once

#include "ib/queues/cutter.hpp"
#include "ib/queues/queue_group.hpp"
#include "ib/queues/receive_budget.hpp"

namespace bmi::ib {

/// What all the links of an adapter hold between them, by their own count.
struct AdapterUsage {
  ReceiveShare share;
  std::size_t shared_promises = 0;  ///< Receives promised on the groups' shared queues.
  std::size_t send_buffers = 0;
  std::size_t own_receive_buffers = 0;
};

class Adapter {
 public:
  /// Fails unless the buffers of a first link can be registered.
  static Result<std::shared_ptr<Adapter>> open(std::shared_ptr<Device> device, const PinPolicy& policy);
  Adapter(std::shared_ptr<Device> device, const PinPolicy& policy, Owned<ibv_comp_channel> channel);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const std::shared_ptr<Device>& shared_device() const { return device_; }
  [[nodiscard]] const PinPolicy& policy() const { return policy_; }
  [[nodiscard]] FramePool& pool() { return pool_; }
  [[nodiscard]] ReceiveBudget& budget() { return budget_; }

  /// What a probe reads at the peer, and into.
  [[nodiscard]] Extent beacon(bool for_peer) const;

  /// A group that can take one more link, whose first receives the pool has.
  Result<QueueGroup*> admit();

  bool poll() {
    bool happened = false;
    for (const auto& group : groups_) happened = group->poll() || happened;
    return happened;
  }
  [[nodiscard]] bool arm();
  /// Becomes readable after arm(); then call read_event().
  [[nodiscard]] int descriptor() const { return channel_->fd; }
  void read_event();
  /// Gives back what links that have gone made it take. `unused` if it has none, not even one that is dialling.
  void tick(bool unused);

  /// Checks the groups, and that the pool and the budget agree with what the links say.
  void check_invariants(const AdapterUsage& links) const;

 private:
  [[nodiscard]] QueueGroup::Shape next_shape(bool shares_receives) const;
  Result<std::unique_ptr<QueueGroup>> make_group(QueueGroup::Shape shape);

  std::shared_ptr<Device> device_;
  PinPolicy policy_;
  Owned<ibv_comp_channel> channel_;
  base::ClosedOnFork channel_mark_;
  Cache::Lease beacon_;
  FramePool pool_;
  std::vector<std::unique_ptr<QueueGroup>> groups_;
  ReceiveBudget budget_;
};

}  // namespace bmi::ib
