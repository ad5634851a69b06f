#pragma once

#include <bmi/result.hpp>

namespace bmi::classic {

/// The negated classic error.
[[nodiscard]] int code_for(Errc error);

}  // namespace bmi::classic
