#include "util/address.hpp"

#include <algorithm>
#include <base/fail.hpp>
#include <base/text.hpp>

namespace bmi {
namespace {

constexpr std::size_t max_addresses = 256;
constexpr std::size_t max_host_bytes = 255;

bool made_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(base::lower_case(text), [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || punctuation.find(c) != std::string_view::npos;
  });
}

/// OrangeFS's tab files put a file system's name after the port, and its BMI ignores that.
std::string_view without_file_system(std::string_view place) {
  const auto slash = place.find('/');
  if (slash == std::string_view::npos || place.rfind('/') != slash) return place;
  const std::string_view before = place.substr(0, slash);
  const auto colon = before.rfind(':');
  // With no port before it, it is more likely a subnet's length or a mistyped port.
  const bool has_port = colon != std::string_view::npos && made_of(before.substr(colon + 1), "");
  return has_port ? before : place;
}

/// Why `host` is none, in the terms of what it most likely is.
std::string_view why_no_host(std::string_view host) {
  if (host.find_first_of("@*") != std::string_view::npos) return "it is a range of hosts, and one host is needed";
  if (host.find('[') != std::string_view::npos) return "it is a list of hosts, and one host is needed";
  return "the host must be a name, an IP address or *";
}

Result<Address> parse_address(std::string_view text) {
  const auto wrong = [&](std::string_view why) {
    return base::fail(Errc::invalid_argument, "\"{}\" is not an address: {}", base::printable(text.substr(0, 300)),
                      why);
  };
  const auto scheme_end = text.find("://");
  const auto method = text.substr(0, std::min(scheme_end, text.find('-')));
  if (scheme_end == std::string_view::npos || !made_of(method, "_")) {
    return wrong("write it like tcp://node1:3334 or ib://node1:3335");
  }
  auto rest = text.substr(scheme_end + 3);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  rest = without_file_system(rest);
  if (rest.find('/') != std::string_view::npos) {
    return wrong("a / may only follow the port, and lead one name, like tcp://node1:3334/orangefs");
  }

  std::string_view host;
  if (rest.starts_with('[')) {
    const auto close = rest.find(']');
    if (close == std::string_view::npos) return wrong("its [ is not closed");
    host = rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);
    if (!made_of(host, ":.%-_") || host.find(':') == std::string_view::npos) return wrong("[ ] holds an IPv6 address");
  } else {
    // OrangeFS writes mx://HOST:BOARD:ENDPOINT. It must be read, for the other addresses in its list to be used.
    const bool has_board = method == "mx" && std::ranges::count(rest, ':') == 2;
    if (std::ranges::count(rest, ':') > 1 && !has_board) {
      return wrong("an IPv6 address goes in brackets, like tcp://[::1]:3334");
    }
    host = rest.substr(0, rest.find(':'));
    rest.remove_prefix(has_board ? rest.rfind(':') : host.size());
    if (host != "*" && !made_of(host, ".-_")) return wrong(why_no_host(host));
  }
  if (host.size() > max_host_bytes) return wrong("the host is longer than 255 bytes");

  Address address{base::lower_case(method), std::string(host), std::nullopt};
  if (rest.empty()) return address;
  address.port = base::whole_number<std::uint16_t>(rest.substr(1));
  if (rest[0] != ':' || !address.port) return wrong("the port must be from 0 to 65535");
  return address;
}

}  // namespace

Result<std::vector<Address>> core::read_addresses(std::string_view text) {
  const auto items = base::split_list(text);
  if (items.empty()) return Error{Errc::invalid_argument, "no address is given; write one like tcp://node1:3334"};
  if (items.size() > max_addresses) {
    return base::fail(Errc::invalid_argument, "{} addresses are given, and the limit is {}", items.size(),
                      max_addresses);
  }
  std::vector<Address> addresses;
  for (const auto item : items) {
    auto address = parse_address(item);
    TRY(address);
    addresses.push_back(std::move(*address));
  }
  return addresses;
}

Result<std::vector<Address>> parse_addresses(std::string_view text) try {
  return core::read_addresses(text);
} catch (const std::bad_alloc&) {
  return base::out_of_memory();
}

std::string to_string(const Address& address) {
  const bool ipv6 = address.host.find(':') != std::string::npos;
  return address.method + "://" + (ipv6 ? "[" + address.host + "]" : address.host) +
         (address.port ? ":" + std::to_string(*address.port) : "");
}

std::string to_string(std::span<const Address> addresses) {
  std::string text;
  for (const auto& address : addresses) text += (text.empty() ? "" : ",") + to_string(address);
  return text;
}

}  // namespace bmi
