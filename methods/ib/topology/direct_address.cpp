#include "ib/topology/direct_address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <base/text.hpp>

#include "ib/topology/gid_table.hpp"

namespace bmi::ib {

std::optional<DirectAddress> DirectAddress::parse(const Address& address) {
  constexpr std::uint32_t max_queue_pair = 0xffffff;
  DirectAddress parsed;
  for (std::string_view rest = address.host; !rest.empty();) {
    const std::string_view label = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(rest.size(), label.size() + 1));
    const std::string_view name = label.substr(0, label.find('_'));
    std::string value(label.substr(std::min(label.size(), name.size() + 1)));
    if (name == "gid") {
      std::ranges::replace(value, '-', ':');
      parsed.gid = parse_gid(value).value_or(Gid{});
    } else if (name == "lid") {
      parsed.lid = Lid{base::whole_number<std::uint16_t>(value).value_or(0)};
    } else if (name == "qp") {
      parsed.queue_pair = base::whole_number<std::uint32_t>(value).value_or(0);
    } else if (name == "pkey") {
      parsed.partition = partition_of(base::whole_number<std::uint16_t>(value, 16).value_or(0));
    } else if (name == "ip") {
      parsed.has_ip = true;
    }
  }
  // Queue pairs 0 and 1 are the fabric's own, and a GID that starts with 0xff is a multicast group's.
  const bool is_possible =
      parsed.gid != Gid{} && parsed.gid[0] != 0xff && parsed.queue_pair > 1 && parsed.queue_pair < max_queue_pair;
  return is_possible && parsed.to_address() == address ? std::optional(parsed) : std::nullopt;
}

Address DirectAddress::to_address() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
  std::ranges::replace(text, ':', '-');
  std::string host = fmt::format("gid_{}", text.data());
  if (lid != Lid::none) host += fmt::format(".lid_{}", static_cast<unsigned>(lid));
  host += fmt::format(".qp_{}", queue_pair);
  if (partition != Partition::standard) host += fmt::format(".pkey_{:x}", static_cast<unsigned>(partition));
  if (has_ip) host += ".ip";
  return {"ib", std::move(host), default_port};
}

}  // namespace bmi::ib
