#pragma once

#include <bmi/options.hpp>

namespace bmi::core {

/// Checks values that a program may have set directly, as set_option() checks text.
Result<void> validate(const Options& options);

}  // namespace bmi::core
