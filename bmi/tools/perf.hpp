// The two halves of bmi-perf.
#pragma once

#include <base/program.hpp>
#include <bmi/context.hpp>

#include "perf_request.hpp"

namespace perf {

struct Plan {
  std::string test;  ///< lat, bw, rate, get or put.
  Request request;   ///< Its size and iterations are set for each run.
  std::optional<std::uint64_t> size;
  std::optional<std::uint64_t> iterations;
  bool json = false;
};

/// Serves runs, any number at once, until SIGINT or SIGTERM. Each context gets a thread.
base::Exit serve(const base::Program& program, std::span<bmi::Context> contexts);
bmi::Result<void> measure(bmi::Context& context, const std::string& addresses, const Plan& plan);

}  // namespace perf
