// Going into the background in two steps. The fork must come before any thread starts, while the command must not
// return before the mount is known to work.
#pragma once

#include <base/descriptor.hpp>
#include <pfs/result.hpp>

namespace pfs::mount {

class Daemon {
 public:
  /// Succeeds only in the child. The parent exits with 0 at detach(), or with the child's status if that ends first.
  static Result<Daemon> start();

  /// Leaves the terminal and the standard streams, and lets the parent go. SIGPIPE must be ignored.
  void detach();

 private:
  explicit Daemon(base::Descriptor to_parent) : to_parent_(std::move(to_parent)) {}

  base::Descriptor to_parent_;
};

}  // namespace pfs::mount
