#include "api/event_loop.hpp"

#include <base/check.hpp>

namespace bmi::core {
namespace {

/// How often the methods that are not busy share one system call.
constexpr std::chrono::microseconds scan_interval{50};
/// How long an acknowledgement waits for a frame to ride on.
constexpr std::chrono::milliseconds acknowledgement_delay{1};
/// Reading the clock costs as much as several polls of shared memory.
constexpr int polls_per_clock_reading = 64;
/// What a round, and the caller's work between two, is taken to cost.
constexpr int polls_per_round = 4;
/// Even the coarse clock costs a small message a tenth of its time.
constexpr int rounds_per_coarse_reading = 4;

}  // namespace

EventLoop::EventLoop(const Parts& parts)
    : parts_(parts),
      wait_set_(parts.methods, parts.admission),
      next_tick_(now() + parts.runtime.clock.tick_interval()) {}

// ---- Rounds ----

void EventLoop::read_clock() {
  Runtime& runtime = parts_.runtime;
  runtime.clock.read();
  unclocked_polls_ = 4 * polls_per_clock_reading;
  if (parts_.diallers.next() <= runtime.clock.attentive_now()) runtime.work.raise();
}

void EventLoop::pump_all() {
  distrust_clock();  // It may move megabytes.
  // Failed links go first, so that a channel does not send on them and a dialler sees them gone.
  for (;;) {
    if (parts_.links.pump_one()) continue;
    if (parts_.channels.pump_one()) continue;
    Dialler* const dialler = parts_.diallers.take_due(parts_.runtime.clock.attentive_now());
    if (dialler == nullptr) break;
    dialler->drive();
  }
  parts_.runtime.work.lower();
}

bool EventLoop::run_round() {
  parts_.runtime.clock.start_round();
  read_clock();
  pump();
  bool happened = wait_set_.poll_busy();
  if (now() >= next_scan_) happened = run_timers() || happened;
  pump();
  after_round();
  return happened;
}

void EventLoop::pump_with_clock() {
  if (!parts_.runtime.work.is_raised()) return;
  read_clock();
  pump_all();
}

void EventLoop::note_absence() {
  distrust_clock();
  may_skip_round_ = false;
  next_scan_ = {};
}

bool EventLoop::try_extend_trust() {
  may_skip_round_ = !parts_.runtime.clock.has_coarse_clock_moved();
  rounds_on_trust_ = may_skip_round_ && unclocked_polls_ > 0 ? rounds_per_coarse_reading : 0;
  unclocked_polls_ -= rounds_on_trust_ * polls_per_round;
  return rounds_on_trust_ > 0;
}

// A quick round that brings no news is followed by a full one. So if trust is misplaced, the timers wait only
// for a few calls that each return completions, and a caller's deadline does not wait at all.
bool EventLoop::try_start_quick_round() {
  Runtime& runtime = parts_.runtime;
  const bool is_trusted = rounds_on_trust_ > 0 && runtime.operations.deadlines.empty();
  if (!is_trusted && !try_extend_trust()) return false;
  may_skip_round_ = true;
  if (runtime.work.is_raised()) return false;
  --rounds_on_trust_;
  runtime.clock.start_round();
  return true;
}

bool EventLoop::poll_quickly() {
  wait_set_.poll_busy();
  pump_with_clock();
  if (!has_news()) return false;
  after_round();
  return true;
}

void EventLoop::poll() {
  if (try_start_quick_round() && poll_quickly()) return;
  run_round();
}

void EventLoop::after_round() {
  if constexpr (base::checks_every_round) {
    if (rounds_before_check_-- > 0) return;
    check_invariants();
    // A check walks all state, so a large context is checked less often.
    rounds_before_check_ = (parts_.runtime.operations.capacity() / 16 + parts_.peers.count()) / 16;
  }
}

void EventLoop::check_invariants() const {
  parts_.links.check_invariants();
  bool is_ending = false;
  parts_.channels.for_each([&](const Channel& channel) {
    channel.check_invariants();
    is_ending = is_ending || channel.has_failed();
  });
  parts_.peers.check_invariants();
  // A channel that failed halfway through a step may hold an operation that is between two queues.
  if (!is_ending) parts_.runtime.operations.check_invariants();
}

// ---- Timers ----

bool EventLoop::run_timers() {
  next_scan_ = now() + scan_interval;
  const bool happened = wait_set_.scan();
  wait_set_.rest_quiet(now());
  pump();
  while (Op* const op = parts_.runtime.operations.deadlines.take_due(now())) expire(*op);
  if (now() >= next_acknowledgement_) acknowledge_all();
  if (now() >= next_tick_) tick();
  parts_.peers.sweep();
  return happened;
}

void EventLoop::expire(Op& op) {
  if (op.in_transfer.is_linked() && op.transfer.in_grace) {
    op.holder->force(op);
  } else {
    cancel(op, base::fail(Errc::timed_out, "the deadline passed while waiting for {}", describe_wait(op)));
  }
  pump();
}

void EventLoop::cancel(Op& op, Error why) const {
  if (op.state == Op::State::parked) {
    parts_.peers.find(op.peer)->dialler->cancel(op, std::move(why));
  } else if (op.state != Op::State::done) {
    op.holder->cancel(op, std::move(why));
  }
}

std::string EventLoop::describe_wait(const Op& op) const {
  return op.holder != nullptr ? op.holder->describe_wait(op) : parts_.peers.find(op.peer)->dialler->describe_wait();
}

void EventLoop::acknowledge_all() {
  next_acknowledgement_ = now() + acknowledgement_delay;
  parts_.channels.acknowledge_all();
}

void EventLoop::tick() {
  Runtime& runtime = parts_.runtime;
  next_tick_ = now() + runtime.clock.tick_interval();
  runtime.reserve.refill();
  runtime.operations.tick();
  parts_.methods.tick(now());
  parts_.admission.tick();
  parts_.channels.tick();
  if (now() >= next_advertisement_) advertise();
}

void EventLoop::advertise() {
  next_advertisement_ = now() + Methods::advertisement_interval;
  Methods& methods = parts_.methods;
  Group* const group = parts_.membership.group();
  if (group == nullptr && parts_.runtime.options.listen.empty()) return;
  parts_.listeners.follow();
  const bool has_changed =
      group != nullptr ? methods.set_advertisement(group->listener().advertisement()) : methods.refresh_advertisement();
  if (!has_changed) return;
  const ConstBytes text = std::as_bytes(std::span(methods.advertisement()));
  parts_.channels.for_each([&](Channel& channel) {
    const bool leads_here = group == nullptr || channel.assignment;
    if (channel.ends.peer_epoch != 0 && leads_here) channel.send_record(wire::RecordKind::addresses, 0, text);
  });
}

Clock::time_point EventLoop::next_timer() const {
  const Clock::time_point attentive = parts_.diallers.next();
  const auto dial = attentive == never ? never : attentive + parts_.runtime.clock.absence();
  return std::min({next_tick_, parts_.runtime.operations.deadlines.next(), dial});
}

// ---- Waiting ----

void EventLoop::wait(Clock::duration limit) {
  const bool may_spin = std::min<Clock::duration>(limit, parts_.runtime.options.spin) > Clock::duration::zero();
  const bool spins = may_spin && spin_policy_.is_paying() && wait_set_.any_busy();
  if (try_start_quick_round()) {
    for (int polls = spins ? polls_per_clock_reading : 1; polls > 0; --polls, --unclocked_polls_) {
      if (poll_quickly()) return;
    }
  }
  run_round();
  if (!has_news()) await_news(limit);
}

void EventLoop::await_news(Clock::duration limit) {
  const auto deadline = limit < never - now() ? now() + limit : never;
  const auto is_over = [&] {
    return has_news() || wait_set_.take_wake() || now() >= deadline || parts_.runtime.closing;
  };
  for (bool active = true; !is_over();) {
    if (active && wait_set_.any_busy() && spin_policy_.should_spin()) {
      active = spin(std::min(deadline, now() + parts_.runtime.options.spin));
      if (active) {
        spin_policy_.on_paid();
      } else if (now() < deadline) {
        spin_policy_.on_wasted();
      }
    } else {
      active = sleep(deadline);
      if (!has_news()) active = run_round() || active;
    }
  }
}

bool EventLoop::spin(Clock::time_point until) {
  while (now() < until) {
    for (int polls = 0; polls < polls_per_clock_reading; ++polls) {
      if (!wait_set_.poll_busy()) continue;
      pump_with_clock();
      if (!has_news()) run_round();  // Or traffic that completes nothing would keep the timers waiting.
      return true;
    }
    if (run_round() || has_news() || wait_set_.is_woken()) return true;
  }
  return false;
}

bool EventLoop::sleep(Clock::time_point until) {
  acknowledge_all();
  pump();
  const bool must_return = (has_news() || wait_set_.is_woken()) && !parts_.runtime.closing;
  if (must_return || !wait_set_.arm_all()) return false;
  const auto wake_at = std::clamp(next_timer(), now(), std::max(until, now()));
  const bool happened = wait_set_.scan(std::chrono::ceil<std::chrono::milliseconds>(wake_at - now()));
  read_clock();
  if (happened && now() < next_timer()) next_scan_ = now() + scan_interval;
  pump();
  return happened;
}

void EventLoop::step_towards_close() {
  run_round();
  if (!parts_.channels.empty()) sleep(now() + std::chrono::milliseconds(1));
}

bool EventLoop::arm() {
  read_clock();
  acknowledge_all();
  pump();
  note_absence();
  if (has_news() || wait_set_.take_wake() || !wait_set_.arm_all()) return false;
  wait_set_.set_alarm(std::max(next_timer(), now()) - now());
  return true;
}

// ---- When memory runs out ----

void EventLoop::on_out_of_memory() noexcept {
  parts_.runtime.reserve.release();
  const bool in_a_poll = std::ranges::any_of(parts_.methods, &OpenMethod::interrupted);
  for (Link& link : parts_.links) {
    if (!in_a_poll || link.method().interrupted) link.fail(out_of_memory());
  }
  for (OpenMethod& open : parts_.methods) open.interrupted = false;
  if (in_a_poll) return;  // The channels redial, and lose nothing.
  parts_.peers.fail_parked(out_of_memory());
  parts_.channels.for_each([](Channel& channel) { channel.on_out_of_memory(); });
}

}  // namespace bmi::core
