// Text that people type, and text that is shown to them.
#pragma once

#include <bmi/result.hpp>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace base {

/// "4096", "64k", "64KiB", "1.5 MiB". Every unit is a power of two.
bmi::Result<std::uint64_t> parse_size(std::string_view text);
/// "500ms", "30s", "2 min". Any number but 0 needs its unit.
bmi::Result<std::chrono::microseconds> parse_time(std::string_view text);
/// "true", "on", "yes" or "1", and their opposites, in any case.
bmi::Result<bool> parse_switch(std::string_view text);

/// Nothing unless all of `text` is a number that fits.
template <class Number>
[[nodiscard]] std::optional<Number> whole_number(std::string_view text, int radix = 10) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, radix);
  return error == std::errc{} && end == text.end() ? std::optional(number) : std::nullopt;
}

[[nodiscard]] std::string format_size(std::uint64_t bytes);
[[nodiscard]] std::string format_time(std::chrono::nanoseconds time);

/// Escapes control codes, direction overrides and broken UTF-8, so the text is safe in a terminal
/// or a log. Doing it twice changes nothing more.
[[nodiscard]] std::string printable(std::string_view text);

[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lower_case(std::string_view text);
/// The items of a list joined by commas or blanks. They point into `text`.
[[nodiscard]] std::vector<std::string_view> split_list(std::string_view text);

}  // namespace base
