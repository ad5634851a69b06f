#include "runtime/methods.hpp"

#include <base/fail.hpp>
#include <base/ip.hpp>
#include <base/text.hpp>

#include "util/address.hpp"
#include "wire/frames.hpp"

namespace bmi::core {
namespace {

Result<std::vector<std::string>> resolve_host(const OpenMethod& open, const std::string& host) {
  if (host == "*" || open.method->is_own_host(host)) return std::vector{host};
  const auto addresses = base::resolve_host(host);
  TRY(addresses);
  std::vector<std::string> hosts;
  for (const auto& address : *addresses) hosts.push_back(address.host());
  return hosts;
}

bool is_wildcard(const Address& address) {
  const auto ip = base::SocketAddress::parse(address.host);
  return address.host == "*" || (ip && ip->is_wildcard());
}

bool is_loopback(const Address& address) {
  const auto ip = base::SocketAddress::parse(address.host);
  return ip && ip->is_loopback();
}

/// A name may stand for addresses that this host lacks, such as ::1 where IPv6 is off.
Result<void> listen_on_name(OpenMethod& open, const Address& address, const LogSink& log) {
  const auto hosts = resolve_host(open, address.host);
  TRY(hosts);
  // Debian's installer gives a host's own name a loopback address.
  const bool means_loopback =
      is_loopback(address) || base::lower_case(address.host).find("localhost") != std::string::npos;
  if (log && !means_loopback && std::ranges::all_of(*hosts, [](auto& host) { return is_loopback({.host = host}); })) {
    log(LogLevel::warning,
        address.host + " is a loopback address here, so other hosts cannot reach it; mend /etc/hosts");
  }
  std::uint16_t port = address.port.value_or(open.plugin->traits().default_port);
  Result<void> outcome = base::fail(Errc::unreachable, "the host {} has no IP address", address.host);
  bool bound = false;
  for (const auto& host : *hosts) {
    outcome = open.method->listen({address.method, host, port});
    if (!outcome && outcome.error().code == Errc::address_in_use) return outcome;
    if (outcome && port == 0 && hosts->size() > 1) {
      for (const Address& own : open.method->addresses()) port = own.host == host ? own.port.value_or(0) : port;
    }
    bound = bound || outcome;
  }
  return bound ? Result<void>{} : outcome;
}

/// Lists addresses in at most `room` bytes, shared max-min fairly: the method that has had the fewest bytes adds its
/// next address. So many addresses of one method crowd out no other's, and room that one leaves goes to the rest.
std::string share_text(const std::vector<std::vector<Address>>& by_method, std::size_t room) {
  struct Share {
    std::span<const Address> waiting;
    std::string text;
  };
  std::vector<Share> shares;
  shares.reserve(by_method.size());
  for (const auto& addresses : by_method) shares.push_back({addresses, {}});
  const auto turn = [](const Share& share) { return std::pair(share.waiting.empty(), share.text.size()); };
  for (;;) {
    const auto next = std::ranges::min_element(shares, {}, turn);
    if (next == shares.end() || next->waiting.empty()) break;
    const std::string item = to_string(next->waiting.front()) + ",";
    next->waiting = next->waiting.subspan(1);
    if (item.size() > room) continue;
    next->text += item;
    room -= item.size();
  }
  std::string text;
  for (const Share& share : shares) text += share.text;
  return text;
}

}  // namespace

Result<void> Methods::open(const Options& options, Platform& platform) {
  std::string reasons;
  for (const auto& name : options.methods) {
    const auto plugin = platform.load(name);
    auto method = plugin ? (*plugin)->open(options) : plugin.error();
    if (method) {
      open_.push_back({name, static_cast<unsigned>(open_.size()), *plugin, std::move(*method)});
      plugins_.push_back(*plugin);
      continue;
    }
    if (method.error().code != Errc::unavailable) return method.error();
    // A default method may be missing in silence. Any other name may be misspelt.
    const bool expected = std::ranges::count(Options{}.methods, name) > 0;
    if (options.log) options.log(expected ? LogLevel::debug : LogLevel::warning, method.error().message);
    reasons += (reasons.empty() ? "" : "; ") + method.error().message;
    unavailable_.emplace(name, method.error());
  }
  if (open_.empty()) return base::fail(Errc::unavailable, "no method can be used: {}", reasons);
  return base::trim(options.listen).empty() ? Result<void>{} : listen(options);
}

Result<void> Methods::listen(const Options& options) {
  const auto addresses = parse_addresses(options.listen);
  TRY(addresses);
  if (std::ranges::none_of(*addresses, [&](const Address& address) { return find(address.method); })) {
    const Error why = why_not_open(addresses->front().method);
    return base::fail(why.code, "cannot listen on {}: {}", to_string(*addresses), why.message);
  }
  for (OpenMethod& open : open_) {
    bool asked = false;
    for (const Address& address : *addresses) {
      if (address.method != open.name) continue;
      asked = true;
      open.listens = true;
      open.listens_everywhere = open.listens_everywhere || is_wildcard(address);
      TRY(listen_on_name(open, address, options.log));
    }
    if (asked || !open.plugin->traits().host_local) continue;
    open.listens = true;
    open.listens_unasked = true;
    if (const auto bound = open.method->listen({open.name, "*", 0}); !bound && options.log) {
      options.log(LogLevel::info, bound.error().message);
    }
  }
  return {};
}

void Methods::tick(Clock::time_point now) {
  for (OpenMethod& open : open_) {
    open.method->tick(now);
    open.busy = true;
  }
}

OpenMethod* Methods::find(std::string_view name) {
  const auto found = std::ranges::find(open_, name, &OpenMethod::name);
  return found == open_.end() ? nullptr : &*found;
}

Error Methods::why_not_open(const std::string& name) const {
  if (unavailable_.contains(name)) return unavailable_.at(name);
  return base::fail(Errc::invalid_argument, "{} is not among the methods allowed; see `methods` and BMI_METHODS", name);
}

Result<std::vector<Address>> Methods::resolve(std::string_view addresses) {
  const auto parsed = parse_addresses(addresses);
  TRY(parsed);
  std::vector<Address> resolved;
  Error why = why_not_open(parsed->front().method);
  for (const Address& address : *parsed) {
    const OpenMethod* const open = find(address.method);
    if (open == nullptr) continue;
    const std::uint16_t port = address.port.value_or(open->plugin->traits().default_port);
    if (address.host == "*" || port == 0) {
      return base::fail(Errc::invalid_argument, "{} names no peer: give its host and its port", to_string(address));
    }
    if (const auto hosts = resolve_host(*open, address.host)) {
      for (const auto& host : *hosts) resolved.push_back({address.method, host, port});
    } else {
      why = hosts.error();
    }
  }
  if (resolved.empty()) return base::fail(why.code, "cannot reach {}: {}", to_string(*parsed), why.message);
  return resolved;
}

std::vector<Address> Methods::listening() {
  std::vector<Address> all;
  for (OpenMethod& open : open_) {
    if (open.listens_unasked) continue;
    std::vector<Address> own = open.method->addresses();
    // On another host loopback leads to another program, so it stands for "*" only if nothing else does.
    if (open.listens_everywhere && std::ranges::all_of(own, is_loopback))
      own.resize(std::min<std::size_t>(own.size(), 1));
    if (open.listens_everywhere && own.size() > 1) std::erase_if(own, is_loopback);
    std::ranges::move(own, std::back_inserter(all));
  }
  return all;
}

bool Methods::refresh_advertisement() {
  std::vector<std::vector<Address>> by_method;
  by_method.reserve(open_.size());
  for (OpenMethod& open : open_) by_method.push_back(open.method->advertised());
  return set_advertisement(share_text(by_method, wire::max_address_text_bytes));
}

bool Methods::set_advertisement(std::string text) {
  advertisement_.swap(text);
  return advertisement_ != text;
}

RailCounters& Methods::rail(const OpenMethod& method, const std::string& device) {
  const auto found = std::ranges::find_if(
      rails_, [&](const RailCounters& rail) { return rail.method == method.name && rail.device == device; });
  return found != rails_.end() ? *found : rails_.emplace_back(RailCounters{method.name, device});
}

Counters Methods::counters() {
  Counters all;
  all.rails.assign(rails_.begin(), rails_.end());
  for (method::Plugin* plugin : plugins_) {
    const CacheCounters cache = plugin->cache_counters();
    for (const auto field : {&CacheCounters::hits, &CacheCounters::misses, &CacheCounters::registrations,
                             &CacheCounters::failures, &CacheCounters::evictions, &CacheCounters::invalidations,
                             &CacheCounters::regions, &CacheCounters::pinned_bytes}) {
      all.cache.*field += cache.*field;
    }
  }
  return all;
}

std::vector<Address> Methods::read_advertisement(std::string_view text, bool same_host) {
  auto parsed = read_addresses(text.substr(0, wire::max_address_text_bytes));
  if (!parsed) return {};
  const auto own = same_host ? std::vector<base::InterfaceAddress>{} : base::interface_addresses();
  std::erase_if(*parsed, [&](const Address& address) {
    if (!address.port) return true;
    const auto ip = base::SocketAddress::parse(address.host);
    if (!ip) {
      const OpenMethod* const open = find(address.method);
      return open == nullptr || !open->method->is_own_host(address.host);
    }
    return !same_host && (ip->is_loopback() ||
                          std::ranges::any_of(own, [&](const auto& ours) { return ours.address.same_host(*ip); }));
  });
  return *std::move(parsed);
}

}  // namespace bmi::core
