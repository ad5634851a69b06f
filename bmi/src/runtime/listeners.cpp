#include "runtime/listeners.hpp"

#include <base/ip.hpp>
#include <base/text.hpp>

#include "util/address.hpp"

namespace bmi::core {
namespace {

/// How often a name that is being served is resolved again, in case it has gained an address.
constexpr std::chrono::seconds served_name_lifetime{5};
/// A method cannot stop listening on an address, so those that a name has ever had add up.
constexpr std::size_t max_hosts_per_item = 256;

bool is_missing(const Error& error) { return error.code == Errc::unreachable; }

bool are_all_loopback(const std::vector<Address>& addresses) {
  return !addresses.empty() &&
         std::ranges::all_of(addresses, [](const Address& address) { return base::is_loopback(address.host); });
}

}  // namespace

// ---- Opening ----

Result<void> Listeners::open() {
  if (base::trim(options_.listen).empty()) return {};
  TRY(add_items());
  for (Item& item : items_) item.addresses.refresh({});
  resolver_.await(options_.timeout, [this] {
    return std::ranges::none_of(items_, [](const Item& item) { return item.addresses.is_pending(); });
  });
  // "*" cannot be bound after another address with its port.
  items_.sort([this](const Item& a, const Item& b) { return is_widened(a) && !is_widened(b); });
  TRY(bind_first());
  listen_on_this_host();
  return {};
}

Result<void> Listeners::add_items() {
  const auto addresses = read_addresses(options_.listen);
  TRY(addresses);
  for (OpenMethod& open : methods_) {
    for (const Address& address : *addresses) {
      if (address.method != open.name) continue;
      open.listens = true;
      items_.emplace_back(open, resolver_, open.complete(address));
    }
  }
  if (!items_.empty()) return {};
  const Error why = methods_.why_not_open(addresses->front().method);
  return base::fail(why.code, "cannot listen on {}: {}", to_string(*addresses), why.message);
}

Result<void> Listeners::bind_first() {
  std::vector<std::pair<Item*, Failures>> outcomes;
  for (Item& item : items_) {
    Failures failures = bind_missing(item);
    // A name may stand for an address that can never be bound beside one that can, such as ::1 where IPv6 is off.
    const bool has_hope =
        !item.bound.empty() || std::ranges::any_of(failures, [](const auto& each) { return is_missing(each.second); });
    for (const auto& [host, error] : failures) {
      if (error.code == Errc::address_in_use || error.code == Errc::no_resources || !has_hope) return error;
    }
    outcomes.emplace_back(&item, std::move(failures));
  }
  if (std::ranges::all_of(items_, [](const Item& item) { return item.bound.empty(); })) {
    for (const auto& [host, error] : outcomes.front().second) {
      if (is_missing(error)) return error;
    }
  }
  for (const auto& [item, failures] : outcomes) warn_once(*item, failures);
  return {};
}

void Listeners::listen_on_this_host() {
  for (OpenMethod& open : methods_) {
    if (open.listens || !open.plugin->traits().host_local) continue;
    open.listens = true;
    open.listens_unasked = true;
    if (const auto bound = open.method->listen({open.name, "*", 0}); !bound) log(LogLevel::info, bound.error().message);
  }
}

// ---- Binding ----

void Listeners::follow() {
  for (Item& item : items_) {
    const bool is_served = !item.bound.empty();
    if (is_served && (!item.addresses.has_names() || item.bound.contains("*"))) continue;
    if (!is_served || !base::means_loopback(item.asked.host)) {
      item.addresses.refresh(is_served ? served_name_lifetime : resolver_.retry_interval());
    }
    warn_once(item, bind_missing(item));
  }
}

// Debian's installer points a host's own name at 127.0.1.1, and others put it on the line of localhost. Whoever gives
// that name means the host as other hosts know it.
bool Listeners::is_own_name_on_loopback(const Item& item) const {
  if (!item.addresses.has_names() || base::means_loopback(item.asked.host)) return false;
  const std::vector<Address> resolved = item.addresses.resolved();
  if (!are_all_loopback(resolved)) return false;
  return std::ranges::count(resolved, "127.0.1.1", &Address::host) > 0 || base::is_own_host_name(item.asked.host);
}

// With no secret, being on loopback may be all that keeps strangers out.
bool Listeners::is_widened(const Item& item) const {
  return !options_.secret_file.empty() && !item.method.plugin->traits().host_local && is_own_name_on_loopback(item);
}

Listeners::Failures Listeners::bind_missing(Item& item) {
  std::vector<Address> wanted = item.addresses.resolved();
  if (is_widened(item) && item.bound.empty()) wanted = {{.host = "*"}};
  Failures failures;
  if (wanted.empty() && item.bound.empty()) {
    failures.emplace(item.asked.host, base::fail(Errc::unreachable, "cannot listen on {}: {}", to_string(item.asked),
                                                 item.addresses.explain()));
  }
  const bool was_served = !item.bound.empty();
  for (const Address& address : wanted) {
    if (item.bound.contains(address.host) || item.bound.size() >= max_hosts_per_item) continue;
    if (const auto bound = bind_host(item, address.host); !bound) failures.emplace(address.host, bound.error());
  }
  if (!was_served && !item.bound.empty()) warn_of_loopback(item);
  return failures;
}

Result<void> Listeners::bind_host(Item& item, const std::string& host) {
  OpenMethod& open = item.method;
  const bool is_covered = std::ranges::any_of(items_, [&](const Item& other) {
    const bool shares_port = &other.method == &open && other.asked.port == item.asked.port;
    return shares_port && other.addresses.has_names() && other.bound.contains("*");
  });
  if (!is_covered) {
    open.touch();
    TRY(open.method->listen({open.name, host, item.asked.port}));
  }
  item.bound.insert(host);
  const auto ip = base::SocketAddress::parse(host);
  if (host == "*" || (ip && ip->is_wildcard())) open.listens_everywhere = true;
  if (item.asked.port == 0 && item.addresses.has_names()) {
    for (const Address& own : open.method->addresses()) {
      if (own.host == host) item.asked.port = own.port;
    }
  }
  if (!item.warned_of.empty()) log(LogLevel::info, "now listening on " + to_string({open.name, host, item.asked.port}));
  return {};
}

// ---- Telling ----

void Listeners::warn_of_loopback(const Item& item) const {
  const std::string& name = item.asked.host;
  if (base::means_loopback(name) || item.method.plugin->traits().host_local) return;
  if (!are_all_loopback(item.addresses.resolved())) return;
  if (item.bound.contains("*")) {
    log(LogLevel::info, fmt::format("{} is a loopback address here, so {} listens on all of this host's addresses",
                                    name, item.method.name));
  } else {
    log(LogLevel::warning,
        fmt::format("{} is a loopback address here, so other hosts cannot reach it; mend /etc/hosts{}", name,
                    is_own_name_on_loopback(item) ? ", or use a secret" : ""));
  }
}

void Listeners::warn_once(Item& item, const Failures& failures) const {
  std::erase_if(item.warned_of, [&](const std::string& host) { return !failures.contains(host); });
  for (const auto& [host, error] : failures) {
    // Many hosts have no ::1, and list it for localhost all the same.
    if (!item.bound.empty() && base::is_loopback(host)) continue;
    const bool is_new = item.warned_of.insert(host).second;
    if (is_new) log(LogLevel::warning, error.message + "; it will be served once that changes");
  }
}

void Listeners::log(LogLevel level, const std::string& line) const {
  if (options_.log) options_.log(level, line);
}

}  // namespace bmi::core
