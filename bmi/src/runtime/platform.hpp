// Where the core gets its clock, its methods and its names, so that a simulation can supply its own.
#pragma once

#include <bmi/method.hpp>

#include "runtime/name_query.hpp"

namespace bmi::core {

class Platform {
 public:
  [[nodiscard]] virtual Clock::time_point now() = 0;
  /// Far cheaper, and changes every few milliseconds.
  [[nodiscard]] virtual Clock::time_point coarse_now() { return now(); }
  virtual Result<method::Plugin*> load(const std::string& name) = 0;
  /// Has `query` finished, now or later and on any thread. It does not wait.
  virtual void resolve(const std::shared_ptr<NameQuery>& query) { resolve_on_thread(query); }

 protected:
  ~Platform() = default;
};

/// The steady clock, and the libraries libbmi-NAME.so.
[[nodiscard]] Platform& real_platform();

}  // namespace bmi::core
