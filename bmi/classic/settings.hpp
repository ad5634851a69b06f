// Turns the arguments of BMI_initialize into a context's options.
#pragma once

#include <bmi/options.hpp>

namespace bmi::classic {

/// Each text may be null. The environment has been applied to the result, apart from its log.
Result<Options> options_for(const char* method_list, const char* listen_addresses, int flags, const char* extras);

/// BMI_LOOKUP_CONNECTS, which is off unless it is set.
Result<bool> lookup_connects_from_environment();

/// The classic API has no way to hand text over, so BMI_LOG can ask for it on stderr.
[[nodiscard]] LogSink log_from_environment();

}  // namespace bmi::classic
