// The descriptors that tell one context of connections and of changes to the host's network.
#pragma once

#include <base/descriptor.hpp>
#include <bmi/result.hpp>

#include "ib/device/verbs.hpp"

namespace bmi::ib {

struct EventSources {
  /// Errc::unavailable if rdma_cm cannot be used.
  static Result<EventSources> open();

  base::Descriptor epoll;           ///< Holds the other three, each under its own number.
  base::Descriptor netlink;         ///< Readable when an interface or an address changes.
  base::Descriptor connect_failed;  ///< An eventfd, for requests that run in a thread and fail with no rdma_cm event.
  Owned<rdma_event_channel> cm_channel;
};

}  // namespace bmi::ib
