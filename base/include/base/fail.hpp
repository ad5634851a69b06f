// Building and passing on errors.
#pragma once

#include <fmt/core.h>

#include <bmi/result.hpp>
#include <cerrno>
#include <system_error>

namespace base {

template <class... Args>
[[gnu::cold, gnu::noinline]] bmi::Error fail(bmi::Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

/// Its text is short enough to need no allocation.
[[nodiscard]] inline bmi::Error out_of_memory() { return {bmi::Errc::no_resources, "out of memory"}; }

[[nodiscard]] bmi::Errc errc_from_errno(int number);

/// The formatted text, a colon, and what the errno value `number` means.
template <class... Args>
[[gnu::cold]] bmi::Error fail_errno(int number, fmt::format_string<Args...> format, Args&&... args) {
  return {errc_from_errno(number),
          fmt::format(format, std::forward<Args>(args)...) + ": " + std::generic_category().message(number)};
}

}  // namespace base

/// Returns the error of a Result from the enclosing function.
#define TRY(result)                                                 \
  do {                                                              \
    if (const auto& tried = (result); !tried) return tried.error(); \
  } while (false)
