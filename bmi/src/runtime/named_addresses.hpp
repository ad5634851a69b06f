// Addresses as a user gave them, and the numeric ones that they stand for just now.
#pragma once

#include "runtime/methods.hpp"
#include "runtime/resolver.hpp"

namespace bmi::core {

class NamedAddresses {
 public:
  /// It asks nothing until refresh(). `on_answer` is as for Resolver::Watch.
  NamedAddresses(Resolver& resolver, std::vector<GivenAddress> given, const std::function<void()>& on_answer = {});

  /// Asks again for each name whose last answer is as old as `max_age`.
  void refresh(Clock::duration max_age);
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
