#include "runtime/named_addresses.hpp"

namespace bmi::core {

NamedAddresses::NamedAddresses(Resolver& resolver, std::vector<GivenAddress> given,
                               const std::function<void()>& on_answer)
    : given_(std::move(given)) {
  for (const auto& [address, is_name] : given_) {
    if (is_name) watches_.try_emplace(address.host, resolver, address.host, on_answer);
  }
}

void NamedAddresses::refresh(Clock::duration max_age) {
  for (auto& [name, watch] : watches_) watch.refresh(max_age);
}

void NamedAddresses::outdate(Clock::duration pause) {
  for (auto& [name, watch] : watches_) watch.outdate(pause);
}

NamedAddresses::Standing NamedAddresses::standing_of(const Address& address) const {
  Standing best = Standing::absent;
  for (const auto& [given, is_name] : given_) {
    if (!is_name && given == address) return Standing::confirmed;
    if (!is_name || given.method != address.method || given.port != address.port) continue;
    const Resolver::Watch& watch = watches_.at(given.host);
    if (std::ranges::count(watch.hosts(), address.host) == 0) continue;
    const Standing if_current = watch.failure() ? Standing::unconfirmed : Standing::confirmed;
    best = std::max(best, watch.is_current() ? if_current : Standing::outdated);
  }
  return best;
}

bool NamedAddresses::is_pending() const {
  return std::ranges::any_of(watches_, [](const auto& entry) { return entry.second.is_pending(); });
}

bool NamedAddresses::is_in_doubt() const {
  return std::ranges::any_of(watches_, [](const auto& entry) {
    const std::optional<Error>& failure = entry.second.failure();
    return failure && failure->code != Errc::unreachable;
  });
}

std::vector<Address> NamedAddresses::resolved() const {
  std::vector<Address> all;
  for (const auto& [address, is_name] : given_) {
    if (!is_name) {
      all.push_back(address);
      continue;
    }
    for (const std::string& host : watches_.at(address.host).hosts())
      all.push_back({address.method, host, address.port});
  }
  return all;
}

std::string NamedAddresses::explain() const {
  std::string text;
  for (const auto& [name, watch] : watches_) {
    const std::optional<Error>& failure = watch.failure();
    if (!failure && !watch.hosts().empty()) continue;
    if (!text.empty()) text += "; ";
    text += failure ? failure->message : fmt::format("cannot find the host {}: the name server has not answered", name);
  }
  return text;
}

}  // namespace bmi::core
