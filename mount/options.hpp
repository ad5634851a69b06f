// The options of a mount, as -o and /etc/fstab give them.
#pragma once

#include <pfs/result.hpp>
#include <span>
#include <vector>

namespace pfs::mount {

struct MountOptions {
  std::vector<std::string> for_kernel;  ///< Of two that contradict each other, the later counts.
  bool serves_all_users = false;
  std::size_t threads = 0;  ///< As in ClientOptions.
};

/// Each of `lists` has its options between commas. Those that only mount(8) or systemd act on are passed over.
Result<MountOptions> parse_options(std::span<const std::string> lists, bool is_root);

}  // namespace pfs::mount
