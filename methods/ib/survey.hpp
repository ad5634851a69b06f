// What bmi-info shows of the ib method.
#pragma once

#include <bmi/diagnose.hpp>

namespace bmi::ib {

[[nodiscard]] MethodSurvey survey(Options options);

}  // namespace bmi::ib
