#include "model/adapter/violation.hpp"

#include <cstdlib>

namespace model {

void Violations::record(std::string what) {
  if (!tolerated_) fatal("VIOLATION: " + what);
  seen_.push_back(std::move(what));
}

void fatal(std::string_view what) {
  fmt::print(stderr, "model adapter: {}\n", what);
  std::abort();
}

}  // namespace model
