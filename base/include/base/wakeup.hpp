#pragma once

#include <sys/eventfd.h>

#include <base/descriptor.hpp>
#include <base/fail.hpp>

namespace base {

/// An eventfd, with which any thread can wake one that waits for descriptors.
class Wakeup {
 public:
  bmi::Result<void> open() {
    event_ = private_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event_) return fail_errno(errno, "cannot make an eventfd");
    return {};
  }

  /// Makes descriptor() readable until clear().
  void signal() const { eventfd_write(event_.get(), 1); }
  /// Call it before looking for work, so that work which comes during the look signals again.
  void clear() const {
    eventfd_t signals = 0;
    eventfd_read(event_.get(), &signals);
  }
  [[nodiscard]] int descriptor() const { return event_.get(); }

 private:
  Descriptor event_;
};

}  // namespace base
