#include "ib/topology/sysfs.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <base/descriptor.hpp>
#include <base/text.hpp>
#include <memory>

namespace bmi::ib {

std::string read_attribute(const std::filesystem::path& file) {
  std::array<char, 4096> text;
  const base::Descriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  const auto size = opened ? read(opened.get(), text.data(), text.size()) : 0;
  return std::string(base::trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))}));
}

// Not std::filesystem::directory_iterator, which in libstdc++ ends the program if an allocation fails.
std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return names;
  while (const dirent* const entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

bool is_there(const std::filesystem::path& file) { return access(file.c_str(), F_OK) == 0; }

std::optional<std::uint16_t> hex_number(std::string_view text) {
  if (text.starts_with("0x")) text.remove_prefix(2);
  return base::whole_number<std::uint16_t>(text, 16);
}

}  // namespace bmi::ib
