#include "connect/outer_addresses.hpp"

#include <base/ip.hpp>
#include <base/text.hpp>

#include "util/address.hpp"
#include "wire/handshake.hpp"

namespace bmi::core {
namespace {

constexpr std::chrono::seconds outer_name_lifetime{30};

}  // namespace

OuterAddresses::Item::Item(Resolver& resolver, const GivenAddress& given)
    : addresses(resolver, {given}), means_loopback(base::means_loopback(given.address.host)) {}

Result<void> OuterAddresses::open(Methods& methods, std::string_view addresses) {
  if (base::trim(addresses).empty()) return {};
  const auto parsed = read_addresses(addresses);
  if (!parsed) return base::fail(Errc::invalid_argument, "reachable_at: {}", parsed.error().message);
  for (const Address& address : *parsed) {
    if (address.host == "*" || address.port == 0) {
      return base::fail(Errc::invalid_argument, "reachable_at: nobody can dial {}; give its host and its port",
                        to_string(address));
    }
    if (const OpenMethod* const open = methods.find(address.method))
      items_.emplace_back(resolver_, open->complete(address));
  }
  tick();
  return {};
}

void OuterAddresses::tick() {
  for (Item& item : items_) item.addresses.refresh(outer_name_lifetime);
}

OuterAddresses::Match OuterAddresses::match(std::string_view dialled) {
  for (const Item& item : items_) {
    for (const Address& address : item.addresses.resolved()) {
      // A name that leads to loopback here, as a host's own may, does not vouch for the loopback of every other host.
      const bool is_meant = item.means_loopback || !base::is_loopback(address.host);
      if (is_meant && without_zone(address) == dialled) return Match::yes;
    }
  }
  // The dialler may know of a change before we do.
  bool is_known = true;
  for (Item& item : items_) {
    item.addresses.refresh(resolver_.retry_interval());
    is_known = is_known && !item.addresses.is_pending() && !item.addresses.is_in_doubt();
  }
  return is_known ? Match::no : Match::not_yet_known;
}

std::string OuterAddresses::explain() const {
  for (const Item& item : items_) {
    if (std::string why = item.addresses.explain(); !why.empty()) return why;
  }
  return {};
}

}  // namespace bmi::core
