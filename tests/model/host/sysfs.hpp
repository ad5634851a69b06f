// Writes the made-up /sys and /dev/infiniband, into file systems that the launcher has mounted. Failures throw.
#pragma once

#include "model/host/profile.hpp"

namespace model {

/// Whether this process runs under the launcher, and not on the real /sys.
[[nodiscard]] bool sysfs_is_made_up();

void write_host(const Profile& profile);

/// Writes those attributes of a port, and of its interface, that can change.
void write_port_state(const PortSpec& port);

}  // namespace model
