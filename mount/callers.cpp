#include "callers.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>
#include <sstream>

namespace pfs::mount {

// The kernel says only that a signal has come, and only once. A fatal one shows as a pending SIGKILL and, once the
// thread is closing its files, as a flag. proc_pid_stat(5) numbers the fields.
bool is_dying(pid_t thread) {
  constexpr int first_after_name = 3;
  constexpr int flags_field = 9;
  constexpr int pending_field = 31;
  constexpr std::uint64_t killed_flags = 0x404;  // PF_SIGNALED alone is set while it dumps core.
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{0}/task/{0}/stat", thread)), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  for (int number = first_after_name; number <= pending_field && fields >> field; ++number) {
    const std::uint64_t bits = std::strtoull(field.c_str(), nullptr, 10);
    if (number == flags_field && (bits & killed_flags) == killed_flags) return true;
    if (number == pending_field) return (bits & (1U << (SIGKILL - 1))) != 0;
  }
  return false;
}

bool is_opening_file(pid_t thread) {
  long number = -1;
  std::string skipped;
  unsigned long flags = 0;
  std::ifstream call(fmt::format("/proc/{0}/task/{0}/syscall", thread));
  call >> number >> skipped >> skipped >> std::hex >> flags;
  return call && number == SYS_openat && (flags & (O_EXCL | O_PATH | O_DIRECTORY)) == 0;
}

}  // namespace pfs::mount
