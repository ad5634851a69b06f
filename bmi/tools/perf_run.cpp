#include "perf_run.hpp"

#include <base/fail.hpp>

namespace perf {

void Run::fail(const bmi::Error& why) {
  if (!error_) error_ = why;
}

void Run::fail_wrong_bytes(std::uint64_t message) {
  fail(base::fail(bmi::Errc::protocol, "message {} arrived with wrong bytes", message));
}

}  // namespace perf
