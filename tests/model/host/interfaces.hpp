// The real interfaces of the made-up host: veth pairs, in the launcher's network namespace. Failures throw.
#pragma once

#include "model/host/profile.hpp"

namespace model {

void create_interfaces(const Profile& profile);

/// Returns once the interface's flags show the change.
void set_carrier(const Interface& interface, bool on);

}  // namespace model
