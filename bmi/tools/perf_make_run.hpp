// Picks the kind of run that a request asks for.
#pragma once

#include "perf_message_run.hpp"
#include "perf_one_sided_run.hpp"

namespace perf {

[[nodiscard]] inline std::unique_ptr<Run> make_run(bmi::Context& context, const Run::Setup& setup) {
  const Pattern pattern = setup.request.pattern;
  if (pattern == Pattern::get || pattern == Pattern::put) return std::make_unique<OneSidedRun>(context, setup);
  return std::make_unique<MessageRun>(context, setup);
}

}  // namespace perf
