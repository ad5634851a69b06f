// Which file holds a context's secret.
#pragma once

#include <bmi/options.hpp>

namespace bmi::core {

/// The file that `options` name, or else the host's secret, or else the user's, which is made if it is
/// missing. Empty if anyone is to be let in.
Result<std::string> choose_secret_file(const Options& options);

}  // namespace bmi::core
