// One kind of thing that a peer may make us hold, and that we may make it hold: credits.
#pragma once

#include <cstdint>
#include <utility>

namespace bmi::core {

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
  [[nodiscard]] bool charge(std::uint32_t cost) { return (charged_ += cost) <= limit; }
  void free(std::uint32_t cost) { freed_ += cost; }
  /// Credits return in large lots, or at once when the peer may be running short.
  [[nodiscard]] bool return_due() const { return freed_ >= limit / 4 || (freed_ > 0 && charged_ > limit / 4 * 3); }
  [[nodiscard]] std::uint32_t take_freed() {
    charged_ -= freed_;
    return std::exchange(freed_, 0);
  }

 private:
  std::uint32_t available_ = limit;
  std::uint32_t charged_ = 0;
  std::uint32_t freed_ = 0;
};

}  // namespace bmi::core
