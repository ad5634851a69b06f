// Requests for links, on their way from a group's listener to the context that will answer them.
#pragma once

#include "ib/connect/cm_channel.hpp"
#include "ib/connect/direct_port.hpp"

namespace bmi::ib {

/// A request that came through rdma_cm.
///
/// Its id waits on an event channel of its own, so the listener may close or replace its channel meanwhile. Nobody has
/// to read that channel. The kernel raises no event for an id that has yet to be accepted: if the dialler gives up, or
/// the HCA is removed, the next call on the id fails.
///
/// Each channel is a descriptor, so a process's waiting requests may have only a quarter of `ulimit -n`.
class CmIncoming final : public method::Incoming {
  struct Decrement {
    void operator()(std::atomic<std::size_t>* count) const { --*count; }
  };
  /// One of Host::waiting_descriptors().
  using Slot = std::unique_ptr<std::atomic<std::size_t>, Decrement>;

 public:
  /// If it fails, it has turned the dialler away.
  static Result<std::unique_ptr<CmIncoming>> make(Owned<rdma_cm_id> id, const Hello& offer);
  CmIncoming(Slot slot, Owned<rdma_event_channel> channel, const Hello& offer);
  ~CmIncoming() override;

  [[nodiscard]] const Hello& offer() const { return offer_; }
  /// Gives up the id, whose events then come on `channel`.
  Result<Owned<rdma_cm_id>> move_to(CmChannel& channel);

 private:
  static Result<Slot> take_slot();

  Slot slot_;
  // A thread with other credentials than the channel's can neither reject the id nor destroy it. Closing the channel
  // then does both.
  Owned<rdma_event_channel> channel_;
  base::ClosedOnFork mark_;
  Owned<rdma_cm_id> id_;
  Hello offer_;
};

/// A request for a direct link. If it is destroyed unanswered, the dialler asks again or gives up.
struct DirectIncoming final : method::Incoming {
  ~DirectIncoming() override {
    if (waiting != nullptr) waiting->release();
  }

  DeviceId device;
  std::uint8_t port = 0;
  DirectAddress dialled;
  DirectPort::Request request;
  std::shared_ptr<WaitingRequest> waiting;
};

}  // namespace bmi::ib
