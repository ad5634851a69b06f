#include "ib/topology/selector.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <base/fail.hpp>
#include <base/text.hpp>

namespace bmi::ib {
namespace {

constexpr std::size_t max_selector_bytes = 4096;

using base::whole_number;

/// As ibv_devices, ibv_devinfo, ibstat and `ip link` print one.
std::optional<std::uint64_t> parse_guid(std::string_view text) {
  std::string digits = base::lower_case(text);
  if (digits.starts_with("0x")) digits.erase(0, 2);
  const auto colons = std::erase(digits, ':');
  if (digits.size() != 16 || (colons != 0 && colons != 3 && colons != 7) || text.find("::") != std::string_view::npos) {
    return std::nullopt;
  }
  return whole_number<std::uint64_t>(digits, 16);
}

bool fits(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

Error bad_item(std::string_view item, std::string_view why) {
  return base::fail(Errc::invalid_argument, "devices: \"{}\" {}", base::printable(item), why);
}

}  // namespace

Result<Selector::Item> Selector::parse_item(std::string_view text) {
  const std::string whole(text);
  if (std::ranges::any_of(text, [](unsigned char c) { return c <= ' ' || c > '~' || c == '"' || c == '\''; })) {
    return bad_item(text, "has a quote or a character that no device's name has");
  }
  if (text.starts_with('^') || text.starts_with('=')) {
    return bad_item(text, "has a sign that may stand only before the first item, where ^ excludes them all");
  }
  if (const auto guid = parse_guid(text)) return Item{whole, Guid{*guid}};

  const auto slash = text.find('/');
  // A bare number would read as an IPv4 address too.
  const bool may_be_ip = text.find_first_of(".:") < slash;
  if (const auto address = may_be_ip ? base::SocketAddress::parse(whole.substr(0, slash)) : std::nullopt) {
    const unsigned most = address->family() == AF_INET ? 32 : 128;
    const auto bits = slash == std::string_view::npos ? most : whole_number<unsigned>(text.substr(slash + 1));
    if (!bits || *bits > most) return bad_item(text, fmt::format("needs a prefix length from 0 to {}", most));
    return Item{whole, Subnet{*address, *bits}};
  }
  if (slash != std::string_view::npos) return bad_item(text, "is not a subnet such as 10.1.0.0/16");

  const auto colon = text.find(':');
  if (colon == std::string_view::npos) return Item{whole, Name{whole, std::nullopt}};
  const auto port = whole_number<std::uint8_t>(text.substr(colon + 1));
  if (colon == 0 || !port || *port == 0) return bad_item(text, "is not a port such as mlx5_0:1; ports count from 1");
  return Item{whole, Name{whole.substr(0, colon), port}};
}

Result<Selector> Selector::parse(std::string_view text) {
  if (text.size() > max_selector_bytes) {
    return base::fail(Errc::invalid_argument, "devices: the list is longer than {} bytes", max_selector_bytes);
  }
  Selector selector;
  text = base::trim(text);
  if (text == "all") return selector;  // UCX's default.
  const std::string_view signs = text.substr(0, text.find_first_not_of("^="));
  if (!signs.empty() && signs != "^" && signs != "=" && signs != "^=" && signs != "=^") {
    return bad_item(signs, "repeats a sign");
  }
  selector.excludes_ = signs.find('^') != std::string_view::npos;
  for (const std::string_view word : base::split_list(text.substr(signs.size()))) {
    auto item = parse_item(word);
    TRY(item);
    selector.items_.push_back(std::move(*item));
  }
  if (selector.items_.empty() && !signs.empty()) return bad_item(signs, "is followed by no device");
  return selector;
}

bool Selector::Item::matches_whole(const Port& port) const {
  if (const auto* const guid = std::get_if<Guid>(&value)) {
    return *guid != Guid{0} && (*guid == Guid{port.node_guid} || *guid == Guid{port.port_guid});
  }
  const auto* const name = std::get_if<Name>(&value);
  if (name == nullptr || name->port.value_or(port.number) != port.number) return false;
  return fits(name->pattern, port.hca) || port.hca.starts_with(name->pattern + "_");
}

bool Selector::Item::matches(const Port& port, const base::InterfaceAddress& address) const {
  if (const auto* const subnet = std::get_if<Subnet>(&value)) {
    return address.address.same_subnet(subnet->address, subnet->prefix_bits);
  }
  const auto* const name = std::get_if<Name>(&value);
  return matches_whole(port) || (name != nullptr && !name->port && fits(name->pattern, address.interface));
}

bool Selector::Item::matches_any(const Port& port) const {
  const auto* const name = std::get_if<Name>(&value);
  const auto is_interface = [&](const std::string& interface) { return fits(name->pattern, interface); };
  return matches_whole(port) ||
         (name != nullptr && !name->port && std::ranges::any_of(port.interfaces, is_interface)) ||
         std::ranges::any_of(port.addresses, [&](const auto& address) { return matches(port, address); });
}

bool Selector::selects(const Port& port, const base::InterfaceAddress& address) const {
  return items_.empty() ||
         excludes_ != std::ranges::any_of(items_, [&](const Item& item) { return item.matches(port, address); });
}

bool Selector::selects(const Port& port) const {
  if (excludes_ && !port.addresses.empty()) {
    return std::ranges::any_of(port.addresses, [&](const auto& address) { return selects(port, address); });
  }
  return items_.empty() ||
         excludes_ != std::ranges::any_of(items_, [&](const Item& item) { return item.matches_any(port); });
}

bool Selector::selects(const Port& port, Partition partition) const {
  const auto is_selected = [&](const base::InterfaceAddress& own) { return selects(port, own); };
  if (selects(port) && std::ranges::all_of(port.addresses, is_selected)) return true;
  return port.fabric == Fabric::infiniband && std::ranges::any_of(port.addresses, [&](const auto& own) {
           return port.partition_for(own) == partition && is_selected(own);
         });
}

bool Selector::names(const Port& port) const {
  return !excludes_ && std::ranges::any_of(items_, [&](const Item& item) {
    if (!item.matches_any(port)) return false;
    if (const auto* const name = std::get_if<Name>(&item.value)) {
      return name->pattern == port.hca || std::ranges::count(port.interfaces, name->pattern) > 0;
    }
    const auto* const subnet = std::get_if<Subnet>(&item.value);
    return subnet == nullptr || item.text.find('/') == std::string::npos;
  });
}

std::vector<std::string> Selector::unmatched(std::span<const Port> ports) const {
  std::vector<std::string> texts;
  for (const Item& item : items_) {
    if (std::ranges::none_of(ports, [&](const Port& port) { return item.matches_any(port); })) {
      texts.push_back(item.text);
    }
  }
  return texts;
}

}  // namespace bmi::ib
