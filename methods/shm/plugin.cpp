#include "shm/method.hpp"

namespace bmi::shm {
namespace {

class Plugin final : public method::Plugin {
 public:
  [[nodiscard]] Traits traits() const override { return {.default_port = 3336, .host_local = true}; }

  Result<std::unique_ptr<method::Method>> open(const Options& options) override {
    auto method = std::make_unique<Method>(options);
    TRY(method->open());
    return std::unique_ptr<method::Method>(std::move(method));
  }

  [[nodiscard]] MethodSurvey survey(const Options& /*options*/) override {
    const auto file = create_segment_file();
    return {.rails = {{"shm", static_cast<bool>(file), file ? "used for peers on this host" : file.error().message}}};
  }
};

}  // namespace
}  // namespace bmi::shm

BMI_METHOD_PLUGIN(bmi::shm::Plugin)
