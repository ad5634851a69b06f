#include "tcp/capacity.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <base/descriptor.hpp>
#include <base/text.hpp>
#include <bmi/method.hpp>
#include <cmath>

namespace bmi::tcp {
namespace {

/// What one core moves through one connection.
constexpr double gigabits_per_stream = 25;
/// Of interfaces that stand on each other, such as a bridge on a VLAN on a bond.
constexpr int max_depth = 4;

/// Empty if it cannot be read, as `speed` cannot while the interface is down.
std::string read_attribute(const std::string& path) {
  const base::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 1024> text{};
  const ssize_t size = file ? read(file.get(), text.data(), text.size()) : 0;
  return std::string(base::trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))}));
}

/// The folder of the interface that the one in `folder` stands on, if there is exactly one.
std::optional<std::string> find_lower(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return std::nullopt;
  std::optional<std::string> lower;
  while (const dirent* const entry = readdir(listing.get())) {
    if (!std::string_view(entry->d_name).starts_with("lower_")) continue;
    if (lower) return std::nullopt;
    lower = folder + "/" + entry->d_name;
  }
  return lower;
}

/// How many ports share the traffic. Each connection keeps to one of them.
std::size_t count_members(std::string folder) {
  for (int depth = 0; depth < max_depth; ++depth) {
    if (const std::string mode = read_attribute(folder + "/bonding/mode"); !mode.empty()) {
      if (mode.starts_with("active-backup") || mode.starts_with("broadcast")) return 1;
      const std::string members = read_attribute(folder + "/bonding/slaves");
      return std::max<std::size_t>(base::split_list(members).size(), 1);
    }
    auto lower = find_lower(folder);
    if (!lower) break;
    folder = *std::move(lower);
  }
  return 1;
}

}  // namespace

Capacity read_capacity(std::string_view interface, const std::string& root) {
  // An address may carry a label, such as eth0:1.
  const std::string folder = root + "/" + std::string(interface.substr(0, interface.find(':')));
  // An unknown speed is -1, which some kernels print as 4294967295.
  const int megabits = base::whole_number<int>(read_attribute(folder + "/speed")).value_or(0);
  if (megabits <= 0) return {};
  const double gigabits = megabits / 1000.0;  // A bond's is the sum of its working members'.
  const auto members = static_cast<double>(count_members(folder));
  const double streams = members * std::ceil(gigabits / members / gigabits_per_stream);
  return {gigabits, static_cast<unsigned>(std::min<double>(streams, method::max_links_per_rail))};
}

}  // namespace bmi::tcp
