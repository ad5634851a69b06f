#include "runtime/options.hpp"

#include <algorithm>
#include <array>
#include <base/device_list.hpp>
#include <base/environment.hpp>
#include <base/fail.hpp>
#include <base/text.hpp>
#include <bmi/method.hpp>

namespace bmi {
namespace {

using namespace std::chrono_literals;

constexpr auto option_keys = std::to_array<std::string_view>(
    {"methods", "devices", "timeout", "spin", "registration_cache", "pin_limit", "tcp_congestion", "auth",
     "traffic_class", "service_level", "links_per_rail", "interfaces"});

constexpr unsigned max_traffic_class = 255;
constexpr unsigned max_service_level = 15;

template <class Field, class Parsed>
Result<void> assign(Field& field, const Result<Parsed>& parsed) {
  TRY(parsed);
  if constexpr (std::is_same_v<Field, std::chrono::milliseconds>) {
    field = std::chrono::ceil<Field>(*parsed);
  } else {
    field = *parsed;
  }
  return {};
}

Result<Auth> parse_auth(std::string_view text) {
  const std::string word = base::lower_case(text);
  if (word == "secret") return Auth::secret;
  if (word == "none") return Auth::none;
  return Error{Errc::invalid_argument, R"(auth is "secret" or "none")"};
}

/// A number from `least` to `most`, in decimal or after 0x in hexadecimal; or nothing, for "auto".
Result<std::optional<std::uint8_t>> parse_number_or_auto(std::string_view text, unsigned least, unsigned most) {
  const std::string word = base::lower_case(text);
  if (word == "auto") return std::optional<std::uint8_t>{};
  const auto number = word.starts_with("0x") ? base::whole_number<std::uint8_t>(std::string_view(word).substr(2), 16)
                                             : base::whole_number<std::uint8_t>(word);
  if (number && *number >= least && *number <= most) return number;
  return base::fail(Errc::invalid_argument, R"("{}" is neither a whole number from {} to {} nor "auto")",
                    base::printable(text.substr(0, 100)), least, most);
}

Result<unsigned> parse_links_per_rail(std::string_view text) {
  const auto links = parse_number_or_auto(text, 1, method::max_links_per_rail);
  TRY(links);
  return unsigned{links->value_or(0)};
}

Result<void> assign_option(Options& options, std::string_view name, std::string_view value) {
  if (name == "timeout") return assign(options.timeout, base::parse_time(value));
  if (name == "spin") return assign(options.spin, base::parse_time(value));
  if (name == "registration_cache") return assign(options.registration_cache, base::parse_switch(value));
  if (name == "pin_limit") return assign(options.pin_limit, base::parse_size(value));
  if (name == "auth") return assign(options.auth, parse_auth(value));
  if (name == "traffic_class") return assign(options.traffic_class, parse_number_or_auto(value, 0, max_traffic_class));
  if (name == "service_level") return assign(options.service_level, parse_number_or_auto(value, 0, max_service_level));
  if (name == "links_per_rail") return assign(options.links_per_rail, parse_links_per_rail(value));
  if (name == "methods") {
    options.methods.clear();
    for (const auto item : base::split_list(value)) options.methods.push_back(base::lower_case(item));
  } else if (name == "devices") {
    options.devices = value;
  } else if (name == "interfaces") {
    TRY(base::DeviceList::parse_interfaces(value));
    options.interfaces = value;
  } else if (name == "tcp_congestion") {
    options.tcp_congestion = value;
  } else {
    return base::fail(Errc::invalid_argument, "there is no option \"{}\"", base::printable(name));
  }
  return {};
}

}  // namespace

Result<void> core::validate(const Options& options) {
  if (options.methods.empty()) return Error{Errc::invalid_argument, "methods is empty; list some of shm, ib and tcp"};
  for (const auto& name : options.methods) {
    if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
      return base::fail(Errc::invalid_argument, "\"{}\" is not the name of a method, such as shm, ib or tcp",
                        base::printable(name));
    }
    if (std::ranges::count(options.methods, name) > 1) {
      return base::fail(Errc::invalid_argument, "methods lists {} twice", name);
    }
  }
  if (options.timeout < 1ms || options.timeout > 24h * 365) {
    return Error{Errc::invalid_argument, "timeout must be between 1 ms and a year"};
  }
  if (options.spin < 0s || options.spin > 1h)
    return Error{Errc::invalid_argument, "spin must be between 0 and an hour"};
  if (options.service_level.value_or(0) > max_service_level) {
    return base::fail(Errc::invalid_argument, "service_level must be between 0 and {}", max_service_level);
  }
  if (options.links_per_rail > method::max_links_per_rail) {
    return base::fail(Errc::invalid_argument, "links_per_rail must be between 1 and {}, or 0 for auto",
                      method::max_links_per_rail);
  }
  return {};
}

std::span<const std::string_view> option_names() { return option_keys; }

Result<void> set_option(Options& options, std::string_view name, std::string_view value) try {
  Options changed = options;
  TRY(assign_option(changed, name, base::trim(value)));
  TRY(core::validate(changed));
  options = std::move(changed);
  return {};
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

Result<Options> with_environment(Options options) try {
  TRY(core::validate(options));
  if (!options.use_environment) return options;
  // Job scripts export variables that they leave empty, so empty counts as unset.
  const auto lookup = [](const std::string& variable) {
    return base::trim(base::environment_variable(variable.c_str()));
  };
  if (const auto path = lookup("BMI_SECRET_FILE"); !path.empty()) options.secret_file = path;
  if (const auto addresses = lookup("BMI_REACHABLE_AT"); !addresses.empty()) options.reachable_at = addresses;
  for (const std::string_view name : option_keys) {
    std::string variable = "BMI_";
    for (const char letter : name) variable += letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
    const auto value = lookup(variable);
    if (value.empty()) continue;
    if (const auto set = set_option(options, name, value); !set) {
      return base::fail(set.error().code, "{}: {}", variable, set.error().message);
    }
  }
  return options;
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

}  // namespace bmi
