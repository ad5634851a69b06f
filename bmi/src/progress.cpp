// Time: the engine's rounds, its timers, and how it waits.
#include <malloc.h>

#include "engine.hpp"

namespace bmi::core {
namespace {

/// How often the methods that are not busy share one system call.
constexpr std::chrono::microseconds scan_interval{50};
/// How long an acknowledgement waits for a frame to ride on.
constexpr std::chrono::milliseconds acknowledgement_delay{1};
constexpr std::chrono::seconds advertisement_interval{1};
constexpr std::chrono::seconds stranger_limit{5};
/// A wait wakes at every tick, so a longer gap between rounds is the caller's absence.
constexpr std::chrono::seconds longest_attentive_gap{1};
/// Reading the clock costs as much as several polls of shared memory.
constexpr int polls_per_clock_reading = 64;
/// What a round, and the caller's work between two, is taken to cost.
constexpr int polls_per_round = 8;
constexpr std::size_t crowd_channels = 64;

}  // namespace

void Engine::read_clock() {
  const auto gap = platform_.now() - now_;
  now_ += gap;
  unclocked_polls_ = 4 * polls_per_clock_reading;
  if (gap > longest_attentive_gap) absence_ += gap - longest_attentive_gap;
}

void Engine::pump_all() {
  unclocked_polls_ = 0;  // It may move megabytes.
  for (;;) {
    if (!dirty_links_.empty()) {
      Link& link = dirty_links_.front();
      dirty_links_.pop_front();
      link.cause() ? destroy(link) : link.flush_handshake();
    } else if (!dirty_channels_.empty()) {
      Channel& channel = dirty_channels_.front();
      dirty_channels_.pop_front();
      guard(&channel, [&] { channel.pump(); });
    } else if (Dialler* const dialler = diallers.take_due(attentive_now())) {
      dialler->drive();
    } else {
      return;
    }
  }
}

bool Engine::run_round() {
  ++round_;
  read_clock();
  pump();
  bool happened = wait_set.poll_busy();
  if (now_ >= next_scan_) happened = run_timers() || happened;
  pump();
  return happened;
}

void Engine::run_quick_round(int polls) {
  const auto coarse_now = platform_.coarse_now();
  if (std::exchange(coarse_now_, coarse_now) == coarse_now && unclocked_polls_ > 0) {
    ++round_;
    pump();
    for (unclocked_polls_ -= polls_per_round; polls-- > 0; --unclocked_polls_) {
      if (wait_set.poll_busy()) pump();
      if (has_news()) return;
    }
  }
  run_round();
}

bool Engine::run_timers() {
  next_scan_ = now_ + scan_interval;
  const bool happened = wait_set.scan();
  wait_set.rest_quiet(now_);
  pump();
  while (Op* const op = operations.deadlines.take_due(now_)) expire(*op);
  if (now_ >= next_acknowledgement_) acknowledge_all();
  if (now_ >= next_tick_) tick();
  peers.sweep();
  return happened;
}

void Engine::expire(Op& op) {
  const bool in_transfer = op.state == Op::State::offered || op.state == Op::State::receiving;
  if (in_transfer && op.transfer.ending) {
    op.channel->force(op);
  } else {
    cancel(op, base::fail(Errc::timed_out, "the deadline passed while waiting for {}", describe_wait(op)));
  }
  pump();
}

void Engine::acknowledge_all() {
  next_acknowledgement_ = now_ + acknowledgement_delay;
  owing_channels_.clear_and_dispose([](Channel* channel) { channel->acknowledge_now(); });
}

void Engine::tick() {
  next_tick_ = now_ + tick_interval_;
  refill_reserve();
  for (OpenMethod& open : methods) {
    open.method->tick(now_);
    open.busy = true;
  }
  while (!strangers_.empty() && attentive_now() - strangers_.front().born() > stranger_limit) drop_oldest_stranger();
  const std::size_t rested_before = rested_channels_;
  for (Channel& channel : channels_) guard(&channel, [&] { rested_channels_ += channel.tick() ? 1U : 0U; });
  // The buffers of a crowd lie between its lasting state, where free() alone cannot give them back.
  if (rested_channels_ >= crowd_channels && rested_channels_ == rested_before) {
    rested_channels_ = 0;
    malloc_trim(0);
  }

  if (options.listen.empty() || now_ < next_advertisement_) return;
  next_advertisement_ = now_ + advertisement_interval;
  if (const std::string before = std::exchange(advertisement_, methods.advertisement()); before == advertisement_)
    return;
  for (Channel& channel : channels_) {
    if (channel.peer_epoch != 0)
      channel.send_record(wire::RecordKind::addresses, 0, std::as_bytes(std::span(advertisement_)));
  }
}

Clock::time_point Engine::next_timer() const {
  const auto dial = diallers.next() == never ? never : diallers.next() + absence_;
  return std::min({next_tick_, operations.deadlines.next(), dial});
}

std::size_t Engine::test(std::span<Completion> completions) {
  guard(nullptr, [&] { run_quick_round(1); });
  (void)peers.take_news();
  return operations.collect(completions);
}

bool Engine::spin(Clock::time_point until) {
  while (now_ < until) {
    for (int polls = 0; polls < polls_per_clock_reading; ++polls) {
      if (!wait_set.poll_busy()) continue;
      pump();
      return true;
    }
    if (run_round() || has_news() || wait_set.is_woken()) return true;
  }
  return false;
}

bool Engine::sleep(Clock::time_point until) {
  acknowledge_all();
  pump();
  if (((has_news() || wait_set.is_woken()) && !closing_) || !wait_set.arm_all()) return false;
  const auto wake_at = std::clamp(next_timer(), now_, std::max(until, now_));
  const bool happened = wait_set.scan(std::chrono::ceil<std::chrono::milliseconds>(wake_at - now_));
  read_clock();
  if (happened && now_ < next_timer()) next_scan_ = now_ + scan_interval;
  pump();
  return happened;
}

std::size_t Engine::wait(std::span<Completion> completions, Clock::duration limit) {
  const bool spins =
      std::min<Clock::duration>(limit, options.spin) > Clock::duration::zero() && spin_policy_.is_paying();
  guard(nullptr, [&] {
    run_quick_round(spins && wait_set.any_busy() ? polls_per_clock_reading : 1);
    if (!has_news()) await_news(limit);
  });
  (void)peers.take_news();
  return operations.collect(completions);
}

void Engine::await_news(Clock::duration limit) {
  const auto deadline = limit < never - now_ ? now_ + limit : never;
  const auto is_over = [&] { return has_news() || wait_set.take_wake() || now_ >= deadline || closing_; };
  for (bool active = true; !is_over();) {
    if (active && wait_set.any_busy() && spin_policy_.should_spin()) {
      active = spin(std::min(deadline, now_ + options.spin));
      if (active) {
        spin_policy_.on_paid();
      } else if (now_ < deadline) {
        spin_policy_.on_wasted();
      }
    } else {
      active = sleep(deadline);
      if (!has_news()) active = run_round() || active;
    }
  }
}

bool Engine::arm() {
  read_clock();
  acknowledge_all();
  pump();
  next_scan_ = coarse_now_ = {};
  if (has_news() || wait_set.take_wake() || !wait_set.arm_all()) return false;
  wait_set.set_alarm(std::max(next_timer(), now_) - now_);
  return true;
}

}  // namespace bmi::core
