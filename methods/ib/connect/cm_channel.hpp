// One context's door to rdma_cm: it makes the ids, and reads their events.
#pragma once

#include <bmi/options.hpp>

#include "ib/connect/event_sources.hpp"
#include "ib/device/verbs.hpp"
#include "ib/topology/port.hpp"

namespace bmi::ib {

/// A copy of an rdma_cm event. An id cannot be destroyed until its events are acknowledged.
struct CmEvent {
  rdma_cm_id* id = nullptr;
  rdma_cm_event_type type{};
  int status = 0;
  std::vector<std::byte> private_data;

  /// What it means, if it is not one that the connection was waiting for.
  [[nodiscard]] Error as_failure() const;
};

[[nodiscard]] Error nothing_listens();

class CmChannel {
 public:
  CmChannel(const Options& options, const Wakeup& wakeup) : traffic_class_(options.traffic_class), wakeup_(wakeup) {}

  /// Errc::unavailable if rdma_cm cannot be used.
  Result<void> open();
  /// Every id must have been destroyed.
  void close();
  /// Negative while it is closed.
  [[nodiscard]] int descriptor() const { return channel_ ? channel_->fd : -1; }
  /// Why it must be closed and opened again. The kernel serves a channel only under the credentials that opened it,
  /// so this happens to a daemon that listens and then gives up root.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  /// An id for use on `port`, with the traffic class set.
  Result<Owned<rdma_cm_id>> create_id(const Port& port);
  /// Moves `id` here from another channel, whose credentials do not matter.
  Result<void> take_over(rdma_cm_id& id);
  /// The next event, if any is waiting.
  [[nodiscard]] std::optional<CmEvent> read();

 private:
  /// For a call on the channel that has just failed.
  [[nodiscard]] Error last_error(std::string_view what) const;

  std::optional<std::uint8_t> traffic_class_;
  const Wakeup& wakeup_;
  Owned<rdma_event_channel> channel_;
  std::optional<base::ClosedOnFork> mark_;
  std::optional<Error> failure_;
};

}  // namespace bmi::ib
