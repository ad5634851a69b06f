#include <base/json.hpp>
#include <boost/locale/utf.hpp>

namespace base {
namespace {

/// Takes one character off the front of `text`.
std::uint32_t take_character(std::string_view& text) {
  namespace utf = boost::locale::utf;
  const auto first = static_cast<unsigned char>(text.front());
  const auto* next = text.begin();
  const auto code = utf::utf_traits<char>::decode(next, text.end());
  const bool is_sound = utf::is_valid_codepoint(code);
  text.remove_prefix(is_sound ? static_cast<std::size_t>(next - text.begin()) : 1);
  return is_sound ? code : 0xdc00U + first;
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

}  // namespace base
