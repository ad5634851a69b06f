#include "ib/topology/sysfs.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <base/descriptor.hpp>
#include <base/fail.hpp>
#include <base/text.hpp>
#include <memory>

namespace bmi::ib {
namespace {

// Not thread_local: in a plugin that is allocated at first use, and glibc ends the program if it has no memory then.
std::atomic<std::uint64_t> shortages = 0;
std::atomic<int> last_shortage = 0;

}  // namespace

ShortageWatch::ShortageWatch() : shortages_before_(shortages) {}

Result<void> ShortageWatch::check() const {
  if (shortages == shortages_before_) return {};
  return base::fail_errno(last_shortage, "cannot list this host's RDMA ports");
}

void note_failed_read(int error) {
  if (base::errc_from_errno(error) != Errc::no_resources) return;
  last_shortage = error;
  ++shortages;
}

std::string read_attribute(const std::filesystem::path& file) {
  std::array<char, 4096> text;
  const base::Descriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  const auto size = opened ? read(opened.get(), text.data(), text.size()) : -1;
  if (size < 0) note_failed_read(errno);
  return std::string(base::trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))}));
}

// Not std::filesystem::directory_iterator, which in libstdc++ ends the program if an allocation fails.
std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) {
    note_failed_read(errno);
    return names;
  }
  while (true) {
    errno = 0;  // Only this tells a failure from the end.
    const dirent* const entry = readdir(listing.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  note_failed_read(errno);
  std::ranges::sort(names);
  return names;
}

bool is_there(const std::filesystem::path& file) {
  const bool found = access(file.c_str(), F_OK) == 0;
  if (!found) note_failed_read(errno);
  return found;
}

std::optional<std::uint16_t> hex_number(std::string_view text) {
  if (text.starts_with("0x")) text.remove_prefix(2);
  return base::whole_number<std::uint16_t>(text, 16);
}

}  // namespace bmi::ib
