// Tries each route to a peer on its own.
#pragma once

#include <bmi/diagnose.hpp>

#include "runtime/platform.hpp"

namespace bmi::core {

/// As try_peer(), with `options` as they stand.
Result<std::vector<Trial>> run_trials(Options options, Platform& platform, std::string_view addresses,
                                      std::chrono::milliseconds measure);

}  // namespace bmi::core
