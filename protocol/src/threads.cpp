#include <sched.h>

#include <base/text.hpp>
#include <cmath>
#include <protocol/fail.hpp>
#include <protocol/threads.hpp>
#include <thread>

namespace pfs::protocol {
namespace {

/// A network thread works beside one that checksums the same bytes, and reads or writes them.
constexpr std::size_t cores_per_thread = 2;
constexpr double gigabits_per_thread = 12.5;
/// Virtual adapters often state no speed.
constexpr double assumed_gigabits = 100;
constexpr std::uint64_t pinned_bytes_per_thread = std::uint64_t{16} << 20U;
constexpr std::size_t max_default_threads = 32;

std::size_t usable_cores() {
  cpu_set_t allowed;
  // It fails only on a host with more cores than the set can hold.
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::thread::hardware_concurrency();
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

}  // namespace

std::size_t threads_for(std::size_t cores, std::span<const bmi::MethodSurvey> surveys) {
  std::size_t threads = std::min(cores / cores_per_thread, max_default_threads);
  double fastest_method = 0;
  for (const bmi::MethodSurvey& survey : surveys) {
    // Another method may not be able to listen for a group.
    if (survey.method != "shm" && survey.method != "ib" && survey.method != "tcp") return 1;
    double gigabits = 0;
    for (const bmi::RailSurvey& rail : survey.rails) gigabits += rail.chosen ? rail.gigabits : 0;
    if (survey.error || gigabits == 0) continue;
    fastest_method = std::max(fastest_method, gigabits);
    if (survey.pin_limit_bytes) threads = std::min(threads, *survey.pin_limit_bytes / pinned_bytes_per_thread);
  }
  const double needed = std::ceil((fastest_method > 0 ? fastest_method : assumed_gigabits) / gigabits_per_thread);
  return std::max<std::size_t>(std::min(threads, static_cast<std::size_t>(needed)), 1);
}

std::size_t default_threads(const bmi::Options& network) {
  const std::size_t cores = usable_cores();
  if (cores < 2 * cores_per_thread) return 1;
  bmi::Options quiet = network;
  quiet.listen.clear();
  quiet.log = nullptr;
  const auto surveys = bmi::survey(std::move(quiet));
  return surveys ? threads_for(cores, *surveys) : 1;
}

Result<std::size_t> parse_threads(std::string_view text) {
  if (base::lower_case(text) == "auto") return 0;
  const std::size_t count = base::whole_number<std::size_t>(text).value_or(0);
  if (count > 0 && count <= max_threads) return count;
  return fail(Errc::invalid_argument, "threads is a whole number from 1 to {}, or \"auto\"", max_threads);
}

}  // namespace pfs::protocol
