// The receives that one adapter lends to its busy links, beyond the few that each link always has.
#pragma once

#include "ib/queues/frame_pool.hpp"

namespace bmi::ib {

/// What one link has of its adapter's receives, or all of them together.
struct ReceiveShare {
  std::size_t claim = 0;  ///< The most receives that may have to be posted. The pool has a buffer for each.
  std::size_t loan = 0;   ///< The part of the claim that is borrowed.
  std::size_t busy_links = 0;

  ReceiveShare& operator+=(const ReceiveShare& other) {
    claim += other.claim;
    loan += other.loan;
    busy_links += other.busy_links;
    return *this;
  }
  friend bool operator==(const ReceiveShare&, const ReceiveShare&) = default;
};

class ReceiveBudget {
 public:
  /// What busy links may borrow between them: enough for two at full speed.
  static constexpr std::size_t lendable = 2 * std::size_t{max_window};

  explicit ReceiveBudget(FramePool& pool) : pool_(pool) {}

  [[nodiscard]] const ReceiveShare& total() const { return total_; }
  /// One link's share changes.
  void update(const ReceiveShare& before, const ReceiveShare& now) {
    total_.claim += now.claim - before.claim;
    total_.loan += now.loan - before.loan;
    total_.busy_links += now.busy_links - before.busy_links;
  }

  /// The most that a link which has `own` may borrow now. That is more than it has only if it `wants_more`, and
  /// the pool can grow to cover it.
  [[nodiscard]] unsigned loan_limit(const ReceiveShare& own, bool wants_more) {
    const std::size_t sharers = total_.busy_links - own.busy_links + 1;
    const std::size_t fair_share = lendable / sharers;
    const std::size_t available = own.loan + lendable - total_.loan;
    const auto limit = static_cast<unsigned>(std::min({fair_share, available, std::size_t{max_window}}));
    const auto present = static_cast<unsigned>(own.loan);
    if (limit <= present) return limit;
    if (!wants_more) return present;
    const auto provided = pool_.provide(total_.claim + limit - present);
    return provided ? limit : present;
  }

 private:
  FramePool& pool_;
  ReceiveShare total_;
};

}  // namespace bmi::ib
