// Lets any thread bring a context back from its sleep, to a part that it has left something for.
#pragma once

#include <sys/eventfd.h>

#include <base/descriptor.hpp>
#include <base/fail.hpp>

namespace bmi::core {

class Bell {
 public:
  Result<void> open() {
    event_ = base::private_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event_) return base::fail_errno(errno, "cannot make an eventfd");
    return {};
  }

  /// Makes descriptor() readable until clear().
  void ring() const { eventfd_write(event_.get(), 1); }
  /// Comes before a look at what was left, so that nothing that is left later goes unnoticed.
  void clear() const {
    eventfd_t rings = 0;
    eventfd_read(event_.get(), &rings);
  }
  [[nodiscard]] int descriptor() const { return event_.get(); }

 private:
  base::Descriptor event_;
};

}  // namespace bmi::core
