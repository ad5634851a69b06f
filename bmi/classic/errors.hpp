#pragma once

#include <bmi/options.hpp>
#include <bmi/result.hpp>

namespace bmi::classic {

/// The negated classic error.
[[nodiscard]] int code_for(Errc error);
/// As code_for(), and logs the text that the code leaves out.
[[nodiscard]] int log_and_translate(const LogSink& log, const Error& error);

}  // namespace bmi::classic
