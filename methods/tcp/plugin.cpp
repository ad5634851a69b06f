#include "tcp/method.hpp"
#include "tcp/survey.hpp"

namespace bmi::tcp {
namespace {

class Plugin final : public method::Plugin {
 public:
  [[nodiscard]] Traits traits() const override { return {.default_port = 3334}; }

  Result<std::unique_ptr<method::Method>> open(const Options& options) override {
    auto rails = Rails::open(options);
    TRY(rails);
    auto method = std::make_unique<Method>(options, *std::move(rails));
    TRY(method->open());
    return std::unique_ptr<method::Method>(std::move(method));
  }

  [[nodiscard]] MethodSurvey survey(const Options& options) override {
    auto rails = Rails::open(options);
    if (!rails) return {.error = rails.error()};
    MethodSurvey survey = survey_rails(options, *rails);
    if (const auto opened = open(options); !opened) survey.error = opened.error();
    return survey;
  }
};

}  // namespace
}  // namespace bmi::tcp

BMI_METHOD_PLUGIN(bmi::tcp::Plugin)
