// Keeping a lack of memory or of threads from harming the program.
#pragma once

#include <protocol/fail.hpp>

namespace pfs::rpc {

/// Runs `step`, which gives a Result, and turns a lack of memory or of threads into its error.
template <class Step>
std::invoke_result_t<Step> catching(const Step& step) {
  try {
    return step();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    return Error{Errc::no_resources, "out of threads"};
  }
}

/// For work that nobody waits for, and that a later try or the end of a lease makes up for.
template <class Step>
void attempt(const Step& step) noexcept try {
  step();
} catch (...) {
  return;
}

}  // namespace pfs::rpc
