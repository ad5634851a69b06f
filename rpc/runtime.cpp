#include "runtime.hpp"

#include <sys/random.h>

#include <base/blocked_signals.hpp>
#include <protocol/rules.hpp>
#include <thread>

#include "guard.hpp"

namespace pfs::rpc {

class SystemRuntime final : public Runtime {
 public:
  Instant now() override { return bmi::Clock::now(); }
  Time time_of_day() override { return protocol::time_now(); }

  Duration uptime() override {
    timespec time{};
    clock_gettime(CLOCK_BOOTTIME, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  std::uint64_t random() override {
    std::uint64_t number = 0;
    std::ignore = getentropy(&number, sizeof number);
    return number;
  }

  bool wait(Signal& signal, Duration limit) override {
    std::unique_lock lock(signal.mutex_);
    return signal.changed_.wait_for(lock, limit, [&] { return signal.is_set_; });
  }

  std::unique_ptr<Thread> start(std::function<void()> work) override {
    auto started = std::make_unique<SystemThread>();
    started->thread = std::jthread([work = std::move(work)] {
      base::block_signals();
      work();
    });
    return started;
  }

 private:
  struct SystemThread final : Thread {
    std::jthread thread;
  };
};

Runtime& system_runtime() {
  // It has no state, and is never destroyed, since a program may end while a client's threads still run.
  alignas(SystemRuntime) static std::array<std::byte, sizeof(SystemRuntime)> storage;
  static Runtime* const runtime = new (storage.data()) SystemRuntime;
  return *runtime;
}

bool Backoff::pause() {
  if (runtime_.now() >= deadline_) return false;
  runtime_.sleep(next_pause_);
  next_pause_ = std::min<Duration>(2 * next_pause_, std::chrono::milliseconds(200));
  return true;
}

}  // namespace pfs::rpc
