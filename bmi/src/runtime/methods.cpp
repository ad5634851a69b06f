#include "runtime/methods.hpp"

#include <base/fail.hpp>
#include <base/ip.hpp>

#include "util/address.hpp"
#include "wire/frames.hpp"

namespace bmi::core {
namespace {

bool is_loopback(const Address& address) { return base::is_loopback(address.host); }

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

GivenAddress OpenMethod::complete(Address address) const {
  address.port = address.port.value_or(plugin->traits().default_port);
  if (address.host == "*" || method->is_own_host(address.host)) return {std::move(address)};
  const auto ip = base::SocketAddress::parse(address.host);
  if (ip) address.host = ip->host();
  return {std::move(address), !ip};
}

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

Result<std::vector<GivenAddress>> Methods::read_peer(std::string_view addresses) {
  const auto parsed = parse_addresses(addresses);
  TRY(parsed);
  std::vector<GivenAddress> usable;
  for (const Address& address : *parsed) {
    const OpenMethod* const open = find(address.method);
    if (open == nullptr) continue;
    usable.push_back(open->complete(address));
    if (address.host == "*" || usable.back().address.port == 0) {
      return base::fail(Errc::invalid_argument, "{} names no peer: give its host and its port", to_string(address));
    }
  }
  if (!usable.empty()) return usable;
  const Error why = why_not_open(parsed->front().method);
  return base::fail(why.code, "cannot reach {}: {}", to_string(*parsed), why.message);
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
