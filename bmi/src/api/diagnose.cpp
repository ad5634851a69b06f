#include <base/fail.hpp>
#include <bmi/diagnose.hpp>

#include "api/trials.hpp"

namespace bmi {
namespace {

using namespace core;

/// A table of many dead pairs should not take many timeouts.
constexpr std::chrono::milliseconds longest_trial{5000};

}  // namespace

Result<std::vector<MethodSurvey>> survey(Options options) try {
  const auto in_force = with_environment(std::move(options));
  TRY(in_force);
  std::vector<MethodSurvey> surveys;
  for (const auto& name : in_force->methods) {
    const auto plugin = real_platform().load(name);
    surveys.push_back(plugin ? (*plugin)->survey(*in_force) : MethodSurvey{.error = plugin.error()});
    surveys.back().method = name;
  }
  return surveys;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

Result<std::vector<Trial>> try_peer(Options options, std::string_view addresses,
                                    std::chrono::milliseconds measure) try {
  auto in_force = with_environment(std::move(options));
  TRY(in_force);
  in_force->listen.clear();
  in_force->timeout = std::min(in_force->timeout, longest_trial);
  return run_trials(*std::move(in_force), real_platform(), addresses, measure);
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

}  // namespace bmi
