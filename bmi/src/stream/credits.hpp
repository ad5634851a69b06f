// Flow control: what a peer may make us hold, and what we may make it hold.
#pragma once

#include <utility>

#include "wire/frames.hpp"

namespace bmi::core {

/// What a message costs in the eager and the unexpected budget.
[[nodiscard]] inline std::uint32_t cost_of(std::size_t message_bytes) {
  return static_cast<std::uint32_t>(message_bytes) + wire::message_overhead_bytes;
}

/// One kind of credit, in both directions.
template <std::uint32_t limit>
class Budget {
 public:
  // ---- What we may send ----

  [[nodiscard]] bool covers(std::uint32_t cost) const { return cost <= available_; }
  void spend(std::uint32_t cost) { available_ -= cost; }
  /// False if the peer returns more than we spent.
  [[nodiscard]] bool refund(std::uint32_t amount) {
    if (amount > limit - available_) return false;
    available_ += amount;
    return true;
  }

  // ---- What the peer has sent ----

  /// False if the peer has overdrawn.
  [[nodiscard]] bool charge(std::uint32_t cost) {
    charged_ += cost;
    return charged_ <= limit;
  }
  void free(std::uint32_t cost) { freed_ += cost; }
  /// Whether a charge of `cost` would neither overdraw, nor make a return due once it is freed.
  [[nodiscard]] bool is_routine(std::uint32_t cost) const { return charged_ + cost < limit / 4; }
  /// As charge() and free(). Only if is_routine().
  void charge_and_free(std::uint32_t cost) {
    charged_ += cost;
    freed_ += cost;
  }
  /// What is charged, and not yet freed.
  [[nodiscard]] std::uint32_t held() const { return charged_ - freed_; }
  /// Credits return in large lots, or at once when the peer may be running short.
  [[nodiscard]] bool is_return_due() const { return freed_ >= limit / 4 || (freed_ > 0 && charged_ > limit / 4 * 3); }
  [[nodiscard]] std::uint32_t take_freed() {
    charged_ -= freed_;
    return std::exchange(freed_, 0);
  }

 private:
  std::uint32_t available_ = limit;
  std::uint32_t charged_ = 0;
  std::uint32_t freed_ = 0;
};

struct Credits {
  /// The budget that pays for a message of `kind`.
  template <wire::RecordKind kind>
  [[nodiscard]] auto& of() {
    if constexpr (kind == wire::RecordKind::eager) {
      return eager;
    } else {
      return unexpected;
    }
  }

  [[nodiscard]] bool is_return_due() const {
    return eager.is_return_due() || unexpected.is_return_due() || offers.is_return_due() || puts.is_return_due();
  }
  [[nodiscard]] wire::Credit take_freed() {
    return {eager.take_freed(), unexpected.take_freed(), offers.take_freed(), puts.take_freed()};
  }
  /// False if the peer returns more than we spent.
  [[nodiscard]] bool refund(const wire::Credit& credit) {
    return eager.refund(credit.eager) && unexpected.refund(credit.unexpected) && offers.refund(credit.offers) &&
           puts.refund(credit.puts);
  }

  Budget<wire::eager_budget_bytes> eager;
  Budget<wire::unexpected_budget_bytes> unexpected;
  Budget<wire::offer_budget> offers;
  Budget<wire::put_budget> puts;
};

}  // namespace bmi::core
