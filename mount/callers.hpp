// What /proc shows of a thread that waits for our answer, and the kernel's request does not.
#pragma once

#include <sys/types.h>

namespace pfs::mount {

[[nodiscard]] bool is_dying(pid_t thread);
/// Whether it is in an open that will go on to a regular file which it finds. False if we may not look.
[[nodiscard]] bool is_opening_file(pid_t thread);

}  // namespace pfs::mount
