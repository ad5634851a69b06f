// The calls that verbs.h makes through a context's table of functions, and not by name.
#pragma once

#include <infiniband/verbs.h>

namespace model {

void install_operations(verbs_context& context);

}  // namespace model
