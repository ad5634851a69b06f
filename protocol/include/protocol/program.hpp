// What the file system's programs do alike.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <base/program.hpp>
#include <pfs/result.hpp>

namespace pfs {

/// Writes the error to stderr, and returns the exit status that it calls for.
[[nodiscard]] inline base::Exit report(const base::Program& program, const Error& error) {
  return program.report(error.code == Errc::invalid_argument ? base::Exit::usage : base::Exit::failure, error.message);
}

/// A closed standard stream goes on failing, but no file or socket gets its number and is written to by mistake.
inline void hold_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) (void)open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

/// Takes as many descriptors as the hard limit allows, and returns that number.
inline std::size_t raise_descriptor_limit() {
  rlimit limit{};
  (void)getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace pfs
