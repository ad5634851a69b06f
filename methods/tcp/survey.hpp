// What tcp tells people of this host's interfaces, and of the settings that choose among them.
#pragma once

#include "tcp/rails.hpp"

namespace bmi::tcp {

/// Logs the items of `interfaces` and `devices` that do not do what their author will have meant.
void review_settings(const Options& options, Rails& rails);

/// For bmi-info.
[[nodiscard]] MethodSurvey survey_rails(const Options& options, Rails& rails);

}  // namespace bmi::tcp
