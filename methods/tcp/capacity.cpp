#include "tcp/capacity.hpp"

#include <base/text.hpp>
#include <bmi/method.hpp>
#include <cmath>

#include "ib/topology/sysfs.hpp"

namespace bmi::tcp {
namespace {

/// What one core moves through one connection.
constexpr double gigabits_per_stream = 25;
/// Of interfaces that stand on each other, such as a bridge on a VLAN on a bond.
constexpr int max_depth = 4;

/// The folder of the interface that the one in `folder` stands on, if there is exactly one.
std::optional<std::string> find_lower(const std::string& folder) {
  std::optional<std::string> lower;
  for (const std::string& name : ib::names_in(folder)) {
    if (!name.starts_with("lower_")) continue;
    if (lower) return std::nullopt;
    lower = (std::filesystem::path(folder) / name).native();
  }
  return lower;
}

/// How many ports share the traffic. Each connection keeps to one of them.
std::size_t count_members(std::string folder) {
  for (int depth = 0; depth < max_depth; ++depth) {
    if (const std::string mode = ib::read_attribute(folder + "/bonding/mode"); !mode.empty()) {
      if (mode.starts_with("active-backup") || mode.starts_with("broadcast")) return 1;
      const std::string members = ib::read_attribute(folder + "/bonding/slaves");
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
  // An unknown speed is -1, which some kernels print as 4294967295. While the interface is down it cannot be read.
  const int megabits = base::whole_number<int>(ib::read_attribute(folder + "/speed")).value_or(0);
  if (megabits <= 0) return {};
  const double gigabits = megabits / 1000.0;  // A bond's is the sum of its working members'.
  const auto members = static_cast<double>(count_members(folder));
  const double streams = members * std::ceil(gigabits / members / gigabits_per_stream);
  return {gigabits, static_cast<unsigned>(std::min<double>(streams, method::max_links_per_rail))};
}

}  // namespace bmi::tcp
