// The descriptors that bring one context back to the ib method's poll.
#pragma once

#include <base/descriptor.hpp>
#include <base/wakeup.hpp>
#include <bmi/result.hpp>
#include <functional>
#include <memory>

namespace bmi::ib {

// A signal asks for a poll that looks at all that has no descriptor of its own.
using base::Wakeup;

struct EventSources {
  static Result<EventSources> open();

  Result<void> watch(int descriptor) const;
  void stop_watching(int descriptor) const;
  /// Takes the news of network interfaces. Returns whether it may be of one that `matters`, given its number.
  [[nodiscard]] bool read_netlink(const std::function<bool(unsigned)>& matters) const;

  base::Descriptor epoll;                ///< Holds each descriptor under its own number.
  base::Descriptor netlink;              ///< Readable when an interface or an address changes.
  std::shared_ptr<const Wakeup> wakeup;  ///< A thread may keep it for longer than the context lives.
};

}  // namespace bmi::ib
