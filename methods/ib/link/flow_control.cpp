#include "ib/link/flow_control.hpp"

#include <base/check.hpp>

namespace bmi::ib {

bool FlowControl::attach(ReceiveQueue& receives, unsigned floor) {
  credits_ = Credits(floor);
  const unsigned prepared = receives.prepare(credits_.promised());
  receives_ = &receives;
  update_share();
  return prepared == credits_.promised();
}

void FlowControl::detach() {
  if (receives_ == nullptr) return;
  set_share({}, 0);
  receives_ = nullptr;
}

void FlowControl::grant() {
  if (credits_.wanted() == 0 && !credits_.is_starved()) return;
  // Receives on a link's own queue cannot pass to another link once it is idle, so it borrows none.
  unsigned loan_limit = 0;
  if (receives_->is_shared()) loan_limit = budget_.loan_limit(share_, credits_.is_starved());
  credits_.resize(loan_limit);
  const unsigned prepared = receives_->prepare(credits_.wanted());
  credits_.grant(prepared);
  update_share();
}

bool FlowControl::queue_note() {
  const std::byte* const buffer = sends_.reserve_send();
  if (buffer == nullptr) return false;
  sends_.add_send(credits_.stamp_note(), 0);
  return true;
}

bool FlowControl::tick(Clock::time_point now) {
  constexpr std::chrono::seconds idle_after{1};
  if (sent_since_tick_) sent_at_ = now;
  if (received_since_tick_) received_at_ = now;
  sent_since_tick_ = false;
  received_since_tick_ = false;

  if (now - received_at_ >= idle_after) {
    credits_.relax();
    update_share();
  }
  if (!credits_.can_rest() || now - sent_at_ < idle_after) return false;
  const std::byte* const buffer = sends_.reserve_send();
  if (buffer == nullptr) return false;
  sends_.add_send(credits_.stamp_rest(), 0);
  return true;
}

void FlowControl::check_invariants() const {
  credits_.check_invariants();
  if (receives_ == nullptr) {
    BMI_CHECK(promised_ == 0 && share_ == ReceiveShare{});
    return;
  }
  BMI_CHECK(promised_ == credits_.promised());
  BMI_CHECK(promised_ <= share_.claim);
  BMI_CHECK(receives_->is_shared() || share_.loan == 0);
}

}  // namespace bmi::ib
