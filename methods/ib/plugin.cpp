#include <base/fail.hpp>

#include "ib/method.hpp"
#include "ib/survey.hpp"

namespace bmi::ib {
namespace {

class IbPlugin final : public method::Plugin {
 public:
  [[nodiscard]] Traits traits() const override { return {.default_port = default_port}; }

  Result<std::unique_ptr<method::Method>> open(const Options& options) override {
    auto method = IbMethod::open(options);
    TRY(method);
    return std::unique_ptr<method::Method>(std::move(*method));
  }

  [[nodiscard]] MethodSurvey survey(const Options& options) override { return ib::survey(options); }

  void keep(ConstBytes memory) override { Host::instance().cache().keep(memory); }
  void forget(ConstBytes memory) override {
    if (Host* const host = Host::existing()) host->cache().forget(memory);
  }
  [[nodiscard]] CacheCounters cache_counters() override { return Host::instance().cache().counters(); }
};

}  // namespace
}  // namespace bmi::ib

BMI_METHOD_PLUGIN(bmi::ib::IbPlugin)
