// What fork() does to registered memory.
//
// A fork shares each page between parent and child, and the first to write gets a new one. If that is
// the parent, its HCA goes on using the page that is now the child's. Linux 5.12 and later give the
// child a copy of each pinned page instead. Before that, the child must not get those pages at all.
#pragma once

#include <sys/utsname.h>

#include <cstdio>
#include <string_view>
#include <utility>

namespace bmi::ib {

enum class ForkSafety {
  /// The kernel copies pinned pages for the child.
  by_kernel,
  /// rdma-core marks all that it registers MADV_DONTFORK, which splits the mapping and leaves a hole in a child.
  by_rdma_core,
  /// Neither, as ibv_fork_init() fails once any library in the process has registered memory.
  none,
};

[[nodiscard]] constexpr std::string_view describe(ForkSafety safety) {
  switch (safety) {
    case ForkSafety::by_kernel: return "the kernel gives a forked child a copy of registered memory";
    case ForkSafety::by_rdma_core: return "before Linux 5.12 a forked child lacks the memory that is registered";
    case ForkSafety::none:
      return "before Linux 5.12 a fork could corrupt a transfer, as another library registered memory first; "
             "RDMAV_FORK_SAFE=1 prevents that";
  }
  return {};
}

/// False does not settle it, since a distribution may have added this to an older kernel.
[[nodiscard]] inline bool kernel_version_is_fork_safe() {
  utsname system{};
  int major = 0;
  int minor = 0;
  if (uname(&system) != 0 || std::sscanf(system.release, "%d.%d", &major, &minor) != 2) return false;
  return std::pair(major, minor) >= std::pair(5, 12);
}

}  // namespace bmi::ib
