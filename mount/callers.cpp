#include "callers.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>

namespace pfs::mount {

// The kernel says only that a signal has come, and only once. A fatal one shows as a pending SIGKILL. Once the
// thread is closing its files only its exit status can tell, since exit() ends a program's other threads by SIGKILL
// too. That status reads as 0 if we may not trace the thread, which then waits. proc_pid_stat(5) numbers the fields.
bool is_dying(pid_t thread) {
  constexpr int first_after_name = 3;
  constexpr int flags_field = 9;
  constexpr int pending_field = 31;
  constexpr int status_field = 52;
  constexpr std::uint64_t exiting_flag = 0x4;  // PF_EXITING
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{0}/task/{0}/stat", thread)), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  bool is_exiting = false;
  for (int number = first_after_name; fields >> field; ++number) {
    const std::uint64_t bits = std::strtoull(field.c_str(), nullptr, 10);
    if (number == flags_field) is_exiting = (bits & exiting_flag) != 0;
    if (number == pending_field && !is_exiting) return (bits & (1U << (SIGKILL - 1))) != 0;
    if (number == status_field) return WIFSIGNALED(static_cast<int>(bits));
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
