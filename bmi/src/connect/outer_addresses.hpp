// Options::reachable_at: the addresses that lead to a listener, although they are not its own.
#pragma once

#include <list>

#include "runtime/named_addresses.hpp"

namespace bmi::core {

class OuterAddresses {
 public:
  enum class Match : std::uint8_t {
    yes,
    no,
    not_yet_known,  ///< A name that is being resolved, or whose server is down, may yet turn out to match.
  };

  explicit OuterAddresses(Resolver& resolver) : resolver_(resolver) {}
  /// Until then, it has no address. It does not wait for its names.
  Result<void> open(Methods& methods, std::string_view addresses);
  /// Keeps the names up to date, so that an address which has passed to another host is not accepted for long.
  void tick();

  /// Whether `dialled`, as a proof spells it, is one of the addresses.
  [[nodiscard]] Match match(std::string_view dialled);
  /// What is wrong with the names, if anything.
  [[nodiscard]] std::string explain() const;

 private:
  struct Item {
    Item(Resolver& resolver, const GivenAddress& given);

    NamedAddresses addresses;
    bool means_loopback;
  };

  Resolver& resolver_;
  std::list<Item> items_;
};

}  // namespace bmi::core
