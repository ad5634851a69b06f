#include "host_list.hpp"

#include <algorithm>
#include <base/ip.hpp>
#include <base/text.hpp>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

namespace pfs::tool {
namespace {

using Hosts = std::vector<std::string>;

Error too_many_hosts() {
  return fail(Errc::invalid_argument, "a file system has at most {} servers", protocol::max_servers);
}

/// Splits at the commas and blanks that are outside brackets.
std::vector<std::string_view> split_hosts(std::string_view text) {
  std::vector<std::string_view> items;
  bool is_in_brackets = false;
  for (const std::string_view word : base::split_list(text)) {
    if (is_in_brackets) {
      items.back() = {items.back().begin(), word.end()};
    } else {
      items.push_back(word);
    }
    const auto last = word.find_last_of("[]");
    if (last != std::string_view::npos) is_in_brackets = word[last] == '[';
  }
  return items;
}

/// "08-10,7" gives 08, 09, 10 and 7: each number is as wide as the start of its range.
Result<std::vector<std::string>> expand_ranges(std::string_view ranges, std::string_view item) {
  const Error malformed =
      fail(Errc::invalid_argument, "\"{}\" is not a list of hosts such as node[01-04,07], whose ranges rise", item);
  std::vector<std::string> numbers;
  for (const std::string_view range : base::split_list(ranges)) {
    const auto dash = range.find('-');
    const std::string_view start = range.substr(0, dash);
    const auto first = base::whole_number<std::uint32_t>(start);
    const auto last =
        dash == std::string_view::npos ? first : base::whole_number<std::uint32_t>(range.substr(dash + 1));
    if (!first || !last || *last < *first) return malformed;
    if (numbers.size() + (*last - *first) >= protocol::max_servers) return too_many_hosts();
    for (std::uint64_t number = *first; number <= *last; ++number) {
      numbers.push_back(fmt::format("{:0{}}", number, start.size()));
    }
  }
  if (numbers.empty()) return malformed;
  return numbers;
}

Result<Hosts> expand_item(std::string_view item) {
  const bool is_ipv6 = item.starts_with('[') && item.ends_with(']') && item.find(':') != std::string_view::npos;
  if (is_ipv6) return Hosts{std::string(item.substr(1, item.size() - 2))};
  Hosts hosts{""};
  std::string_view rest = item;
  for (auto open = rest.find('['); open != std::string_view::npos; open = rest.find('[')) {
    const auto close = rest.find(']', open);
    if (close == std::string_view::npos) return fail(Errc::invalid_argument, "the [ in \"{}\" is not closed", item);
    const auto numbers = expand_ranges(rest.substr(open + 1, close - open - 1), item);
    TRY(numbers);
    if (hosts.size() * numbers->size() > protocol::max_servers) return too_many_hosts();
    Hosts longer;
    for (const std::string& host : hosts) {
      for (const std::string& number : *numbers)
        longer.push_back(fmt::format("{}{}{}", host, rest.substr(0, open), number));
    }
    hosts = std::move(longer);
    rest.remove_prefix(close + 1);
  }
  for (std::string& host : hosts) host += rest;
  return hosts;
}

/// The resolver would take 42 for the address 0.0.0.42, and 10.0.0.010 for 10.0.0.8.
Result<void> check_number(const std::string& host) {
  if (host.find_first_not_of("0123456789.") != std::string::npos) return {};
  const auto address = base::SocketAddress::parse(host);
  if (address && address->host() == host) return {};
  if (host.find('.') == std::string::npos) {
    return fail(Errc::invalid_argument, "\"{}\" is a number, and no host; leave out the scheduler's counts of slots",
                host);
  }
  return fail(Errc::invalid_argument, "\"{}\" is not an IPv4 address: four numbers to 255, with no leading zeros",
              host);
}

}  // namespace

Result<Hosts> expand_hosts(std::span<const std::string> operands) {
  Hosts hosts;
  for (const std::string& operand : operands) {
    for (const std::string_view item : split_hosts(operand)) {
      auto expanded = expand_item(item);
      TRY(expanded);
      std::ranges::move(*expanded, std::back_inserter(hosts));
      if (hosts.size() > protocol::max_servers) return too_many_hosts();
    }
  }
  if (hosts.empty()) return Error{Errc::invalid_argument, "init needs at least one host"};
  for (const std::string& host : hosts) TRY(check_number(host));
  return hosts;
}

}  // namespace pfs::tool
