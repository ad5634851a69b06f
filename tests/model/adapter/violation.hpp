// Breaches of the verbs contract by the program. See tolerate_violations() in control.hpp.
#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>
#include <vector>

namespace model {

class Violations {
 public:
  void set_tolerated(bool tolerated) { tolerated_ = tolerated; }
  [[nodiscard]] std::vector<std::string> take() { return std::exchange(seen_, {}); }

  template <class... Values>
  void report(fmt::format_string<Values...> format, Values&&... values) {
    record(fmt::format(format, std::forward<Values>(values)...));
  }

  /// Reports, and returns the `outcome` that hardware would give.
  template <class Outcome, class... Values>
  [[nodiscard]] Outcome refuse(Outcome outcome, fmt::format_string<Values...> format, Values&&... values) {
    report(format, std::forward<Values>(values)...);
    return outcome;
  }

 private:
  void record(std::string what);

  bool tolerated_ = false;
  std::vector<std::string> seen_;
};

/// For what no program survives on hardware either, and for misuse of the model itself.
[[noreturn]] void fatal(std::string_view what);

}  // namespace model
