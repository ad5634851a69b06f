// What the file system's programs do alike.
#pragma once

#include <sys/resource.h>

#include <base/program.hpp>
#include <pfs/result.hpp>

namespace pfs {

/// Writes the error to stderr, and returns the exit status that it calls for.
[[nodiscard]] inline base::Exit report(const base::Program& program, const Error& error) {
  return program.report(error.code == Errc::invalid_argument ? base::Exit::usage : base::Exit::failure, error.message);
}

/// Takes as many descriptors as the hard limit allows, and returns that number.
inline std::size_t raise_descriptor_limit() {
  rlimit limit{};
  (void)getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace pfs
