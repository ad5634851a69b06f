#include "tcp/method.hpp"

namespace bmi::tcp {
namespace {

class Plugin final : public method::Plugin {
 public:
  [[nodiscard]] Traits traits() const override { return {.default_port = 3334}; }

  Result<std::unique_ptr<method::Method>> open(const Options& options) override {
    auto method = std::make_unique<Method>(options);
    TRY(method->open());
    return std::unique_ptr<method::Method>(std::move(method));
  }

  [[nodiscard]] MethodSurvey survey(const Options& options) override {
    MethodSurvey survey;
    if (const auto opened = open(options); !opened) survey.error = opened.error();
    for (const auto& own : base::interface_addresses()) {
      if (own.address.is_link_local()) continue;
      const std::string subnet = fmt::format("{}/{}", own.address.host(), own.prefix_bits);
      if (const auto rail = std::ranges::find(survey.rails, own.interface, &RailSurvey::device);
          rail != survey.rails.end()) {
        rail->facts.back().value += " " + subnet;
        continue;
      }
      survey.rails.push_back({own.interface,
                              own.running,
                              own.running ? "used where the routing table leads through it" : "down, or no carrier",
                              {{"state", own.running ? "up" : "down"}, {"addresses", subnet}}});
      if (const Capacity capacity = read_capacity(own.interface); capacity.gigabits > 0) {
        std::vector<Fact>& facts = survey.rails.back().facts;
        const unsigned links = options.links_per_rail != 0 ? options.links_per_rail : capacity.streams;
        facts.insert(facts.end() - 1,
                     {{"speed", fmt::format("{:g} Gbit/s", capacity.gigabits)}, {"links", std::to_string(links)}});
      }
    }
    return survey;
  }
};

}  // namespace
}  // namespace bmi::tcp

BMI_METHOD_PLUGIN(bmi::tcp::Plugin)
