#include "settings.hpp"

#include <bmi-types.h>

#include <algorithm>
#include <base/environment.hpp>
#include <base/fail.hpp>
#include <base/text.hpp>
#include <bmi/address.hpp>
#include <cstdio>

namespace bmi::classic {
namespace {

std::string_view text_of(const char* text) { return text != nullptr ? text : ""; }

Result<std::string> listen_text(std::string_view method_list, std::string_view text, bool bind_specific) {
  auto addresses = parse_addresses(text);
  TRY(addresses);
  const std::string lower_list = base::lower_case(method_list);
  const auto listed = base::split_list(lower_list);
  std::erase_if(*addresses, [&](const Address& address) {
    return !listed.empty() && std::ranges::none_of(listed, [&](std::string_view name) {
      return name.substr(0, name.find('-')) == "bmi_" + address.method;
    });
  });
  if (addresses->empty()) {
    return base::fail(Errc::unavailable, "no method in \"{}\" has an address in \"{}\"", base::printable(method_list),
                      base::printable(text));
  }
  for (Address& address : *addresses) {
    if (!bind_specific || address.host == "NULL") address.host = "*";
    address.port = address.port.value_or(0);
  }
  addresses->erase(std::unique(addresses->begin(), addresses->end()), addresses->end());
  return to_string(*addresses);
}

}  // namespace

Result<Options> options_for(const char* method_list, const char* listen_addresses, int flags, const char* extras) {
  Options options;
  if ((flags & BMI_INIT_SERVER) != 0) {
    auto listen = listen_text(text_of(method_list), text_of(listen_addresses), (flags & BMI_TCP_BIND_SPECIFIC) != 0);
    TRY(listen);
    options.listen = std::move(*listen);
  }
  constexpr std::string_view port_key = "ib_port=";
  for (const std::string_view extra : base::split_list(text_of(extras))) {
    if (extra.starts_with(port_key)) options.devices = fmt::format("*:{}", extra.substr(port_key.size()));
  }
  return with_environment(std::move(options));
}

Result<bool> lookup_connects_from_environment() {
  const std::string_view text = base::trim(base::environment_variable("BMI_LOOKUP_CONNECTS"));
  if (text.empty()) return false;
  const auto on = base::parse_switch(text);
  if (!on) return base::fail(Errc::invalid_argument, "BMI_LOOKUP_CONNECTS: {}", on.error().message);
  return *on;
}

LogSink log_from_environment() {
  const std::string wanted = base::lower_case(base::trim(base::environment_variable("BMI_LOG")));
  if (wanted.empty()) return {};
  const LogLevel least = wanted == "debug" ? LogLevel::debug : wanted == "info" ? LogLevel::info : LogLevel::warning;
  return [least](LogLevel level, std::string_view line) {
    if (level >= least) std::fprintf(stderr, "libbmi: %s\n", base::printable(line).c_str());
  };
}

}  // namespace bmi::classic
