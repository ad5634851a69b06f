// The two halves of bmi-perf.
#pragma once

#include <base/program.hpp>

#include "perf_run.hpp"

namespace perf {

struct Plan {
  std::string test;  ///< lat, bw or rate.
  Request request;   ///< Its size and iterations are set for each run.
  std::optional<std::uint64_t> size;
  std::optional<std::uint64_t> iterations;
  bool json = false;
};

/// Serves runs, any number at once, until SIGINT or SIGTERM.
base::Exit serve(const base::Program& program, bmi::Context& context);
bmi::Result<void> measure(bmi::Context& context, const std::string& addresses, const Plan& plan);

}  // namespace perf
