// One context's share of one HCA: its buffers, its groups of links, and the receives that it can lend.
#pragma once

#include "ib/queues/cutter.hpp"
#include "ib/queues/group.hpp"

namespace bmi::ib {

/// What one link has of its adapter's receives, or all of them together.
struct Holding {
  std::size_t claim = 0;
  std::size_t loan = 0;
  std::size_t busy_links = 0;
};

class Adapter {
 public:
  /// Fails unless the buffers of a first link can be registered.
  static Result<std::shared_ptr<Adapter>> open(std::shared_ptr<Device> device, const PinPolicy& policy);
  Adapter(std::shared_ptr<Device> device, const PinPolicy& policy, Owned<ibv_comp_channel> channel);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] const PinPolicy& policy() const { return policy_; }
  [[nodiscard]] FramePool& pool() { return *pool_; }

  /// What a probe reads at the peer, and into. It is empty, except on iWARP.
  [[nodiscard]] Extent beacon(bool for_peer) const;

  /// A group that can take one more link, whose first receives the pool has.
  Result<Group*> admit();
  void rehold(const Holding& before, const Holding& now) {
    held_.claim += now.claim - before.claim;
    held_.loan += now.loan - before.loan;
    held_.busy_links += now.busy_links - before.busy_links;
  }
  /// The most that a link which has `own` may borrow now.
  [[nodiscard]] unsigned loan_limit(const Holding& own, bool wants_more);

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

 private:
  [[nodiscard]] Group::Shape next_shape(bool shares_receives) const;
  Result<std::unique_ptr<Group>> make_group(Group::Shape shape);

  std::shared_ptr<Device> device_;
  PinPolicy policy_;
  Owned<ibv_comp_channel> channel_;
  base::ClosedOnFork channel_mark_;
  std::optional<Cache::Lease> beacon_;
  std::optional<FramePool> pool_;
  std::vector<std::unique_ptr<Group>> groups_;
  Holding held_;
};

}  // namespace bmi::ib
