#include "runtime/wait_set.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>
#include <base/fail.hpp>

namespace bmi::core {
namespace {

constexpr std::chrono::milliseconds quiet_after{1};

}  // namespace

Result<void> WaitSet::open() {
  poller_ = base::private_descriptor(epoll_create1(EPOLL_CLOEXEC));
  bell_ = base::private_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  alarm_ = base::private_descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  const auto add = [&](int descriptor, std::uint32_t events, OpenMethod* method) {
    epoll_event event{events, {method}};
    return epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
  };
  // Edge-triggered, so neither needs reading.
  bool watching = poller_ && bell_ && alarm_ && add(bell_.get(), EPOLLIN | EPOLLET, nullptr) &&
                  add(alarm_.get(), EPOLLIN | EPOLLET, nullptr);
  for (OpenMethod& open : methods_) watching = watching && add(open.method->descriptor(), EPOLLIN, &open);
  if (!watching) return base::fail_errno(errno, "cannot make a context's wait set");
  return {};
}

Result<void> WaitSet::watch(int descriptor, std::function<void()> on_readable) {
  epoll_event event{EPOLLIN, {&watchers_.emplace_back(std::move(on_readable))}};
  const int added = epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &event);
  if (added != 0) return base::fail_errno(errno, "cannot make a context's wait set");
  return {};
}

bool WaitSet::scan(std::chrono::milliseconds limit) {
  std::array<epoll_event, 16> events;
  const int count = epoll_wait(poller_.get(), events.data(), events.size(), static_cast<int>(limit.count()));
  bool happened = false;
  for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    const auto watcher = std::ranges::find_if(watchers_, [&](const auto& each) { return &each == event.data.ptr; });
    if (watcher != watchers_.end()) {
      (*watcher)();
      happened = true;
    } else if (auto* const open = static_cast<OpenMethod*>(event.data.ptr)) {
      open->touch();
      happened = poll(*open, method::Scan::all) || happened;
    }
  }
  return happened;
}

void WaitSet::rest_quiet(Clock::time_point now) {
  for (OpenMethod& open : methods_) {
    if (std::exchange(open.used, false)) {
      open.used_at = now;
    } else if (open.busy && now - open.used_at > quiet_after) {
      open.busy = !open.method->arm();
    }
  }
}

bool WaitSet::arm_all() {
  for (OpenMethod& open : methods_) {
    if (open.busy && !open.method->arm()) return false;
    open.busy = false;
  }
  return true;
}

void WaitSet::set_alarm(Clock::duration delay) {
  const auto nanoseconds = std::max<std::int64_t>(std::chrono::nanoseconds(delay).count(), 1);
  const itimerspec once{{}, {nanoseconds / std::nano::den, nanoseconds % std::nano::den}};
  timerfd_settime(alarm_.get(), 0, &once, nullptr);
}

void WaitSet::wake() {
  if (woken_.exchange(true)) return;
  const int saved = errno;  // The caller may be a signal handler.
  eventfd_write(bell_.get(), 1);
  errno = saved;
}

}  // namespace bmi::core
