// Reading sysfs. Whatever is missing or unreadable reads as empty, as devices come and go at any time.
#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace bmi::ib {

[[nodiscard]] std::string read_attribute(const std::filesystem::path& file);
/// In order.
[[nodiscard]] std::vector<std::string> names_in(const std::filesystem::path& folder);
[[nodiscard]] bool is_there(const std::filesystem::path& file);

template <class Number>
[[nodiscard]] Number leading_number(std::string_view text, Number otherwise) {
  std::from_chars(text.data(), text.data() + text.size(), otherwise);
  return otherwise;
}

/// Reads "0x7fff".
[[nodiscard]] std::optional<std::uint16_t> hex_number(std::string_view text);

}  // namespace bmi::ib
