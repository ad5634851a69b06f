#include "json.hpp"

#include <array>
#include <bit>

namespace pfs::tool {
namespace {

/// Takes one character off the front of `text`.
std::uint32_t take_character(std::string_view& text) {
  const auto first = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  bool is_sound = length >= 2 && length <= 4 && length <= text.size();
  std::uint32_t code = first & (0x7fU >> length);
  for (std::size_t index = 1; is_sound && index < length; ++index) {
    const auto next = static_cast<unsigned char>(text[index]);
    is_sound = (next & 0xc0U) == 0x80;
    code = (code << 6U) | (next & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> least{0, 0, 0x80, 0x800, 0x10000};
  is_sound = is_sound && code >= least.at(length) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  text.remove_prefix(is_sound ? length : 1);
  return is_sound || length == 0 ? code : 0xdc00U + first;
}

}  // namespace

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const std::uint32_t code = take_character(text);
    if (code == '"' || code == '\\') quoted += '\\';
    if (code >= ' ' && code <= '~') {
      quoted += static_cast<char>(code);
    } else if (code < 0x10000) {
      quoted += fmt::format("\\u{:04x}", code);
    } else {
      quoted += fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10U), 0xdc00 + (code & 0x3ffU));
    }
  }
  return quoted + '"';
}

std::string json_array(std::span<const std::string> items) {
  std::string joined;
  for (const std::string& item : items) joined += (joined.empty() ? "" : ",") + item;
  return "[" + joined + "]";
}

}  // namespace pfs::tool
