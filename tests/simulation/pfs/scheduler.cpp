#include "scheduler.hpp"

// These are null unless the address sanitizer is linked in.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, std::size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** bottom, std::size_t* bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* start, std::size_t bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sim {
namespace {

constexpr std::size_t fiber_stack_bytes = 256 * kib;
constexpr std::size_t max_turns_at_one_instant = 100'000;
constexpr Duration longest_run = 30min;

Scheduler* running_scheduler = nullptr;  // makecontext() passes no pointer.
std::vector<std::vector<std::byte>> spare_stacks;

std::vector<std::byte> take_stack() {
  if (spare_stacks.empty()) return std::vector<std::byte>(fiber_stack_bytes);
  std::vector<std::byte> stack = std::move(spare_stacks.back());
  spare_stacks.pop_back();
  // The first frame of its last fiber never returned.
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(stack.data(), stack.size());
  return stack;
}

void begin_switch(void** fake_stack, const void* bottom, std::size_t bytes) {
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(fake_stack, bottom, bytes);
}

void end_switch(void* fake_stack, const void** bottom, std::size_t* bytes) {
  if (__sanitizer_finish_switch_fiber != nullptr) __sanitizer_finish_switch_fiber(fake_stack, bottom, bytes);
}

}  // namespace

class Scheduler::Joiner final : public rpc::Thread {
 public:
  Joiner(Scheduler& scheduler, std::shared_ptr<rpc::Signal> has_ended)
      : scheduler_(scheduler), has_ended_(std::move(has_ended)) {}
  ~Joiner() override { scheduler_.wait(*has_ended_, 2 * longest_run); }

 private:
  Scheduler& scheduler_;
  std::shared_ptr<rpc::Signal> has_ended_;
};

std::shared_ptr<rpc::Signal> Scheduler::add_fiber(Process& process, std::function<void()> work) {
  Fiber& fiber = fibers_.emplace_back();
  fiber.process = &process;
  fiber.work = std::move(work);
  fiber.stack = take_stack();
  getcontext(&fiber.context);
  fiber.context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
  makecontext(&fiber.context, enter, 0);
  // The sanitizer would clear its notes on the whole stack at each switch to a context that names one.
  fiber.context.uc_stack = {};
  return fiber.has_ended;
}

std::unique_ptr<rpc::Thread> Scheduler::start(Process& process, std::function<void()> work) {
  return std::make_unique<Joiner>(*this, add_fiber(process, std::move(work)));
}

void Scheduler::enter() {
  Scheduler& self = *running_scheduler;
  end_switch(nullptr, &self.stack_bottom_, &self.stack_bytes_);
  std::exchange(self.running_->work, nullptr)();
  self.running_->has_ended->set();
  begin_switch(nullptr, self.stack_bottom_, self.stack_bytes_);
  setcontext(&self.context_);
}

void Scheduler::leave() {
  void* fake_stack = nullptr;
  begin_switch(&fake_stack, stack_bottom_, stack_bytes_);
  swapcontext(&running_->context, &context_);
  end_switch(fake_stack, nullptr, nullptr);
}

void Scheduler::resume(Fibers::iterator fiber) {
  running_ = &*fiber;
  void* fake_stack = nullptr;
  begin_switch(&fake_stack, fiber->stack.data(), fiber->stack.size());
  swapcontext(&context_, &fiber->context);
  end_switch(fake_stack, nullptr, nullptr);
  running_ = nullptr;
  if (!fiber->has_ended->is_set()) return;
  spare_stacks.push_back(std::move(fiber->stack));
  fibers_.erase(fiber);
}

// The product may hold a lock while it looks at a signal that is set, so that lets no other thread run.
bool Scheduler::wait(rpc::Signal& signal, Duration limit) {
  if (signal.is_set()) return true;
  running_->awaited = &signal;
  running_->deadline = world_.now() + limit;
  leave();
  return signal.is_set();
}

void Scheduler::run(Process& process, std::function<void()> work) {
  running_scheduler = this;
  const auto has_ended = add_fiber(process, std::move(work));
  const Instant end = world_.now() + longest_run;
  std::vector<Fibers::iterator> ready;
  for (std::size_t turns = 0; !has_ended->is_set(); ++turns) {
    const Instant now = world_.now();
    require(now < end, "the run does not end");
    Instant next = end;
    ready.clear();
    for (auto fiber = fibers_.begin(); fiber != fibers_.end(); ++fiber) {
      const bool is_woken = fiber->awaited == nullptr || fiber->awaited->is_set();
      const Instant due = std::max(is_woken ? now : fiber->deadline, fiber->process->resumes_at());
      next = std::min(next, due);
      if (due <= now) ready.push_back(fiber);
    }
    if (ready.empty()) {
      world_.advance(next - now);
      turns = 0;
      continue;
    }
    const auto chosen = ready[world_.below(ready.size())];
    require(turns < max_turns_at_one_instant, "a thread of {} spins", chosen->process->name());
    resume(chosen);
  }
  require(fibers_.empty(), "{} threads outlive the run", fibers_.size());
  running_scheduler = nullptr;
}

void Process::await(rpc::Signal& signal) { wait(signal, 2 * longest_run); }

pfs::Time Process::time_of_day() {
  constexpr std::int64_t first_second = 1'800'000'000;
  const Duration time = now().time_since_epoch() * scheduler_.clock_rate + scheduler_.clock_skew;
  return {first_second + time / 1s, static_cast<std::uint32_t>(time % 1s / 1ns)};
}

}  // namespace sim
