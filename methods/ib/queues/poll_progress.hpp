#pragma once

#include <cstdint>

namespace bmi::ib {

/// How far the polling of a completion queue has come.
struct PollProgress {
  std::uint64_t handled = 0;  ///< Completions handed over so far.
  std::uint64_t horizon = 0;  ///< Once `handled` is this, all that is in the queue now has been handed over.
  bool caught_up = true;      ///< The last poll emptied the queue.
};

}  // namespace bmi::ib
