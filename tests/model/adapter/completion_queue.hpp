#pragma once

#include "model/adapter/objects.hpp"
#include "model/adapter/violation.hpp"

namespace model {

struct Completion {
  ibv_wc entry;
  QueuePair* pair;
  /// For a send queue: how many of its requests, counted from the first ever, this one ends. 0 for a receive.
  std::uint64_t requests_ended = 0;
};

/// Holds exactly as many entries as were asked for, though providers round that up.
class CompletionQueue : public ibv_cq {
 public:
  CompletionQueue(const ibv_cq& fields, int vector, Charge charge, Violations& violations)
      : ibv_cq(fields), vector_(vector), charge_(std::move(charge)), violations_(violations) {}

  [[nodiscard]] int vector() const { return vector_; }

  /// `solicited` is set for a receive whose sender asked for that.
  void add(const Completion& completion, bool solicited = false);
  [[nodiscard]] int poll(std::span<ibv_wc> into);
  void arm(bool solicited_only);
  /// Providers erase a queue pair's completions when it is reset or destroyed.
  void erase_completions_of(const QueuePair& pair);

  unsigned unacknowledged_events = 0;

 private:
  enum class Armed { no, for_solicited, for_any };

  int vector_;
  Charge charge_;
  Violations& violations_;
  std::deque<Completion> completions_;
  Armed armed_ = Armed::no;
  bool overrun_ = false;
};

}  // namespace model
