// JSON that is safe in a terminal, and keeps names exactly: they are bytes, and need not be UTF-8.
#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace base {

/// In ASCII alone. A byte that is not UTF-8 becomes U+DC00 plus its value, as Python's file names have it.
[[nodiscard]] std::string json_string(std::string_view text);
/// Of items that are JSON already.
[[nodiscard]] std::string json_array(std::span<const std::string> items);

class JsonObject {
 public:
  JsonObject& text(std::string_view key, std::string_view value) { return raw(key, json_string(value)); }
  /// A number, a boolean, or what is JSON already.
  template <class Value>
  JsonObject& raw(std::string_view key, const Value& value) {
    members_ += fmt::format("{}{}:{}", members_.empty() ? "" : ",", json_string(key), value);
    return *this;
  }
  [[nodiscard]] std::string str() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

/// Prints an array an item a line, and closes it however the command ends.
class JsonStream {
 public:
  JsonStream() { fmt::print("["); }
  JsonStream(const JsonStream&) = delete;
  JsonStream& operator=(const JsonStream&) = delete;
  ~JsonStream() { (void)std::fputs("]\n", stdout); }

  void add(const JsonObject& item) { fmt::print("{}{}", std::exchange(separator_, ",\n"), item.str()); }

 private:
  std::string_view separator_;
};

}  // namespace base
