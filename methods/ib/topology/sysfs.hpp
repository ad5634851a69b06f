// Reading sysfs. Whatever is missing or unreadable reads as empty, as devices come and go at any time.
// A ShortageWatch tells whether that can be believed.
#pragma once

#include <bmi/result.hpp>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace bmi::ib {

/// Notices reads that fail, while it lives, for lack of descriptors or memory. What they missed may well be there.
/// Those of other threads count too, as the lack is the whole process's.
class ShortageWatch {
 public:
  ShortageWatch();
  [[nodiscard]] Result<void> check() const;

 private:
  std::uint64_t shortages_before_;
};

/// A read has failed with that errno value. The functions below call this themselves.
void note_failed_read(int error);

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
