#include <fnmatch.h>

#include <algorithm>
#include <base/device_list.hpp>
#include <base/fail.hpp>
#include <base/text.hpp>

namespace base {
namespace {

constexpr std::size_t max_list_bytes = 4096;
constexpr std::string_view not_a_port = "is not a port such as mlx5_0:1; ports count from 1";

/// As ibv_devices, ibv_devinfo, ibstat and `ip link` print one.
std::optional<DeviceList::Guid> parse_guid(std::string_view text) {
  std::string digits = lower_case(text);
  if (digits.starts_with("0x")) digits.erase(0, 2);
  const auto colons = std::erase(digits, ':');
  if (digits.size() != 16 || (colons != 0 && colons != 3 && colons != 7) || text.find("::") != std::string_view::npos) {
    return std::nullopt;
  }
  const auto number = whole_number<std::uint64_t>(digits, 16);
  return number ? std::optional(DeviceList::Guid{*number}) : std::nullopt;
}

bmi::Error bad_item(std::string_view item, std::string_view why) {
  return fail(bmi::Errc::invalid_argument, "\"{}\" {}", printable(item), why);
}

/// Removes what stands before the first colon, and the colon.
std::string_view take_field(std::string_view& text) {
  const std::string_view field = text.substr(0, text.find(':'));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

/// NCCL's NAME[:PORT[:RAIL[:PLANE]]], where any number may be empty. The last two say nothing of what to use.
bmi::Result<DeviceList::Name> parse_name(std::string_view text, bool is_prefix) {
  std::string_view rest = text;
  const std::string_view pattern = take_field(rest);
  const std::string_view port_text = take_field(rest);
  const auto port = whole_number<std::uint8_t>(port_text);
  if (pattern.empty() || (!port_text.empty() && !port)) {
    return bad_item(text, not_a_port);
  }
  const std::string_view rail = take_field(rest);
  for (const std::string_view field : {rail, rest}) {
    if (!field.empty() && !whole_number<int>(field)) return bad_item(text, "is not NCCL's HCA:PORT:RAIL:PLANE");
  }
  return DeviceList::Name{std::string(pattern), port, is_prefix};
}

bmi::Result<DeviceList::Item> parse_item(std::string_view text, bool is_prefix) {
  const std::string whole(text);
  if (std::ranges::any_of(text, [](unsigned char c) { return c <= ' ' || c > '~' || c == '"' || c == '\''; })) {
    return bad_item(text, "has a quote or a character that no device's name has");
  }
  if (text.starts_with('^') || text.starts_with('=')) {
    return bad_item(text, "has a sign that may stand only before the first item, where it holds for them all");
  }
  if (text.find('=') != std::string_view::npos) return bad_item(text, "is an assignment; give only its value");
  if (const auto guid = parse_guid(text)) return DeviceList::Item{whole, *guid};

  const auto slash = text.find('/');
  // A bare number would read as an IPv4 address too.
  const bool may_be_ip = text.find_first_of(".:") < slash;
  if (const auto address = may_be_ip ? SocketAddress::parse(whole.substr(0, slash)) : std::nullopt) {
    const unsigned most = address->family() == AF_INET ? 32 : 128;
    const auto bits = slash == std::string_view::npos ? most : whole_number<unsigned>(text.substr(slash + 1));
    if (!bits || *bits > most) return bad_item(text, fmt::format("needs a prefix length from 0 to {}", most));
    return DeviceList::Item{whole, DeviceList::Subnet{*address, *bits}};
  }
  if (slash != std::string_view::npos) return bad_item(text, "is not a subnet such as 10.1.0.0/16");

  auto name = parse_name(text, is_prefix);
  TRY(name);
  return DeviceList::Item{whole, *std::move(name)};
}

bmi::Result<DeviceList> parse_list(std::string_view text) {
  if (text.size() > max_list_bytes) {
    return fail(bmi::Errc::invalid_argument, "the list is longer than {} bytes", max_list_bytes);
  }
  DeviceList list;
  text = trim(text);
  if (text == "all") return list;  // UCX's default.
  const std::string_view signs = text.substr(0, text.find_first_not_of("^="));
  if (!signs.empty() && signs != "^" && signs != "=" && signs != "^=" && signs != "=^") {
    return bad_item(signs, "repeats a sign");
  }
  list.excludes = signs.find('^') != std::string_view::npos;
  const bool are_prefixes = signs.find('=') == std::string_view::npos;
  for (const std::string_view word : split_list(text.substr(signs.size()))) {
    auto item = parse_item(word, are_prefixes);
    TRY(item);
    list.items.push_back(*std::move(item));
  }
  if (list.items.empty() && !signs.empty()) return bad_item(signs, "is followed by no device");
  return list;
}

}  // namespace

bmi::Result<DeviceList> DeviceList::parse_devices(std::string_view text) {
  auto list = parse_list(text);
  TRY(list);
  for (const Item& item : list->items) {
    const auto* const name = std::get_if<Name>(&item.value);
    if (name != nullptr && name->port == 0) return bad_item(item.text, not_a_port);
  }
  return list;
}

bmi::Result<DeviceList> DeviceList::parse_interfaces(std::string_view text) {
  auto list = parse_list(text);
  TRY(list);
  for (const Item& item : list->items) {
    if (std::holds_alternative<Guid>(item.value)) return bad_item(item.text, "is a GUID, which belongs in `devices`");
  }
  return list;
}

bool DeviceList::Name::matches_whole(const std::string& name) const {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool DeviceList::Name::matches(const std::string& name) const {
  if (matches_whole(name)) return true;
  if (!is_prefix || !name.starts_with(pattern)) return false;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  return !is_digit(pattern.back()) || !is_digit(name[pattern.size()]);
}

// As in NCCL_SOCKET_IFNAME, a number after a colon is ignored, so the alias eth0:1 stands for eth0.
bool DeviceList::Item::matches(const InterfaceAddress& own) const {
  if (const auto* const subnet = std::get_if<Subnet>(&value)) return subnet->contains(own.address);
  const auto* const name = std::get_if<Name>(&value);
  return name != nullptr && name->matches(own.interface);
}

bool DeviceList::selects(const InterfaceAddress& own) const {
  return items.empty() || excludes != std::ranges::any_of(items, [&](const Item& item) { return item.matches(own); });
}

}  // namespace base
