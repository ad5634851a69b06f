// Preloaded by the launcher, to make up RLIMIT_MEMLOCK. Few hosts let a test raise the real one above 8 MiB,
// while a cluster's is unlimited. It starts at BMI_MODEL_MEMLOCK bytes, or unlimited, and setrlimit() changes it.
#include <sys/resource.h>

#include <atomic>
#include <cstdlib>

namespace {

std::atomic<rlim_t>& locked_memory_limit() {
  static const char* const given = std::getenv("BMI_MODEL_MEMLOCK");
  static std::atomic<rlim_t> limit = given != nullptr ? std::strtoul(given, nullptr, 10) : RLIM_INFINITY;
  return limit;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int getrlimit(__rlimit_resource_t resource, rlimit* limit) noexcept {
  if (resource != RLIMIT_MEMLOCK) return prlimit(0, static_cast<__rlimit_resource>(resource), nullptr, limit);
  *limit = {locked_memory_limit(), RLIM_INFINITY};
  return 0;
}

extern "C" [[gnu::visibility("default")]] int setrlimit(__rlimit_resource_t resource, const rlimit* limit) noexcept {
  if (resource != RLIMIT_MEMLOCK) return prlimit(0, static_cast<__rlimit_resource>(resource), limit, nullptr);
  locked_memory_limit() = limit->rlim_cur;
  return 0;
}
