#pragma once

#include <cstdlib>
#include <string_view>

namespace base {

/// Empty if it is not set, or if the program runs with privileges that its caller lacks, as under setuid.
[[nodiscard]] inline std::string_view environment_variable(const char* name) {
  const char* const value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace base
