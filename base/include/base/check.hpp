// Checks of what only a bug of our own can break. What a peer or a user can cause is returned as an error.
#pragma once

#include <source_location>

namespace base {

/// Names the broken condition on standard error, and aborts: going on could deliver wrong bytes.
[[noreturn, gnu::cold]] void check_failed(const char* condition,
                                          std::source_location where = std::source_location::current());

/// Whether each round ends with a walk over all state, to check its invariants. The sanitizer builds do that.
#ifdef BMI_CHECK_EVERY_ROUND
inline constexpr bool checks_every_round = true;
#else
inline constexpr bool checks_every_round = false;
#endif

}  // namespace base

/// In force in every build, so the path of a small message has none.
#define BMI_CHECK(condition) ((condition) ? void() : base::check_failed(#condition))
