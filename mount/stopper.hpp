// Ends the loop over the kernel's requests at SIGHUP, SIGINT or SIGTERM, once all that needs the loop has ended.
#pragma once

#include <fuse_lowlevel.h>

#include <functional>
#include <thread>

namespace pfs::mount {

/// For the thread that runs the loop. Any other must have blocked those signals.
class Stopper {
 public:
  /// Borrows `session`. `prepare` is called once, at the latest when this ends.
  Stopper(fuse_session& session, std::function<void()> prepare);
  Stopper(const Stopper&) = delete;
  Stopper& operator=(const Stopper&) = delete;
  ~Stopper();

 private:
  std::jthread thread_;
};

}  // namespace pfs::mount
