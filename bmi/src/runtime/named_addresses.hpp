// Addresses as a user gave them, and the numeric ones that they stand for just now.
#pragma once

#include "runtime/methods.hpp"
#include "runtime/resolver.hpp"

namespace bmi::core {

class NamedAddresses {
 public:
  /// How sure it is that a numeric address is one of these. Weakest first.
  enum class Standing : std::uint8_t {
    absent,
    outdated,     ///< A name gave it, but has not been answered for since outdate().
    unconfirmed,  ///< A name gave it, and the name server has failed since.
    confirmed,    ///< It was given in numbers, or a current answer has it.
  };

  /// It asks nothing until refresh(). `on_answer` is as for Resolver::Watch.
  NamedAddresses(Resolver& resolver, std::vector<GivenAddress> given, const std::function<void()>& on_answer = {});

  /// Asks again for each name whose last answer is as old as `max_age`.
  void refresh(Clock::duration max_age);
  /// See Resolver::Watch.
  void outdate(Clock::duration pause);
  [[nodiscard]] Standing standing_of(const Address& address) const;
  [[nodiscard]] bool has_names() const { return !watches_.empty(); }
  [[nodiscard]] bool is_pending() const;
  /// Whether the last query for some name failed without a verdict, as when the name server is down.
  [[nodiscard]] bool is_in_doubt() const;

  /// In the order given, with each name replaced by its addresses.
  [[nodiscard]] std::vector<Address> resolved() const;
  /// What is wrong with each name that has no address, or only an old one. Empty if nothing is.
  [[nodiscard]] std::string explain() const;

 private:
  std::vector<GivenAddress> given_;
  std::map<std::string, Resolver::Watch> watches_;
};

}  // namespace bmi::core
