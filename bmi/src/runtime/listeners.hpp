// Has the methods listen on Options::listen, and on those of its addresses that come later as they do.
#pragma once

#include <list>
#include <set>

#include "runtime/named_addresses.hpp"

namespace bmi::core {

class Listeners {
 public:
  Listeners(const Options& options, Methods& methods, Resolver& resolver)
      : options_(options), methods_(methods), resolver_(resolver) {}

  /// May wait `timeout` for a name server. If no address is there yet, it fails with Errc::unreachable.
  Result<void> open();
  /// Tries again what is missing, without waiting. It is called about once a second.
  void follow();
  /// Comes before the methods close.
  void close() { items_.clear(); }

 private:
  /// One address of Options::listen.
  struct Item {
    Item(OpenMethod& its_method, Resolver& resolver, const GivenAddress& given)
        : method(its_method), asked(given.address), addresses(resolver, {given}) {}

    OpenMethod& method;
    Address asked;  ///< Port 0 gives way to the one that its first host was bound on.
    NamedAddresses addresses;
    std::set<std::string> bound;      ///< Hosts.
    std::set<std::string> warned_of;  ///< Hosts that are still not bound.
  };
  /// By host, why it is not bound.
  using Failures = std::map<std::string, Error>;

  Result<void> add_items();
  Result<void> bind_first();
  void listen_on_this_host();

  [[nodiscard]] bool is_own_name_on_loopback(const Item& item) const;
  /// Whether "*" takes the place of the item's addresses.
  [[nodiscard]] bool is_widened(const Item& item) const;
  Failures bind_missing(Item& item);
  Result<void> bind_host(Item& item, const std::string& host);
  void warn_of_loopback(const Item& item) const;
  void warn_once(Item& item, const Failures& failures) const;
  void log(LogLevel level, const std::string& line) const;

  const Options& options_;
  Methods& methods_;
  Resolver& resolver_;
  std::list<Item> items_;
};

}  // namespace bmi::core
