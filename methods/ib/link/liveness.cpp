#include "ib/link/liveness.hpp"

#include <base/check.hpp>

namespace bmi::ib {

void Liveness::start(Clock::time_point now, std::uint8_t startup_probes) {
  checked_at_ = now;
  startup_probes_ = startup_probes;
}

void Liveness::move_to(State next) {
  BMI_CHECK(next != State::probing || state_ == State::alive);
  BMI_CHECK(next != State::overdue || state_ == State::probing);
  state_ = next;
}

Liveness::Verdict Liveness::check(Clock::time_point now, const PollProgress& progress) {
  if (heard_since_check_) {
    // What was heard may be as old as the last check, which on an idle link is long ago.
    heard_at_ = checked_at_;
    heard_since_check_ = false;
    move_to(State::alive);
  }
  checked_at_ = now;

  if (state_ == State::alive) {
    if (now - heard_at_ < silence_limit_ / 5) return Verdict::wait;
    probed_at_ = now;
    move_to(State::probing);
    return Verdict::probe;
  }
  if (state_ == State::probing) {
    if (now - probed_at_ < silence_limit_) return Verdict::wait;
    horizon_ = progress.horizon;
    move_to(State::overdue);
  }
  // The answer may have come, and be waiting in the completion queue behind those of other links. A busy queue may
  // never be seen empty, so it is enough that as many completions as it can hold have been handled since.
  const bool answer_would_have_shown = progress.caught_up || progress.handled >= horizon_;
  return answer_would_have_shown ? Verdict::dead : Verdict::wait;
}

bool Liveness::take_startup_probe() {
  if (startup_probes_ == 0) return false;
  --startup_probes_;
  return true;
}

}  // namespace bmi::ib
