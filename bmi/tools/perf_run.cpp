#include "perf_run.hpp"

#include <base/fail.hpp>

#include "perf_message_run.hpp"
#include "perf_one_sided_run.hpp"

namespace perf {

std::unique_ptr<Run> Run::create(bmi::Context& context, const Setup& setup) {
  const Pattern pattern = setup.request.pattern;
  if (pattern == Pattern::get || pattern == Pattern::put) return std::make_unique<OneSidedRun>(context, setup);
  return std::make_unique<MessageRun>(context, setup);
}

void Run::fail(const bmi::Error& why) {
  if (!error_) error_ = why;
}

void Run::fail_wrong_bytes(std::uint64_t message) {
  fail(base::fail(bmi::Errc::protocol, "message {} arrived with wrong bytes", message));
}

}  // namespace perf
