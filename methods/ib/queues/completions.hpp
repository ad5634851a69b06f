// What a link needs to know of the completion queue that it shares with others.
#pragma once

#include <cstdint>

struct ibv_wc;

namespace bmi::ib {

/// Takes the completions of one queue pair.
class CompletionHandler {
 public:
  virtual void on_completion(const ibv_wc& completion) = 0;

 protected:
  ~CompletionHandler() = default;
};

/// How far the polling of a completion queue has come.
struct PollProgress {
  std::uint64_t handled = 0;  ///< Completions handed over so far.
  std::uint64_t horizon = 0;  ///< Once `handled` is this, all that is in the queue now has been handed over.
  bool caught_up = true;      ///< The last poll emptied the queue.
};

}  // namespace bmi::ib
