// Preloaded into a program, this writes to $SHARE_SPY_OUTPUT at its exit how much of its processor time was that of
// its busiest thread, was spent holding any mutex, and was spent in writes to the one file that took most, which hold
// that file's lock in the kernel. The cost of its own clocks counts as time under the mutex.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

using Nanoseconds = std::int64_t;

Nanoseconds read_clock(clockid_t clock = CLOCK_THREAD_CPUTIME_ID) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

struct Totals {
  std::atomic<Nanoseconds> busiest_thread;
  std::atomic<Nanoseconds> under_mutexes;
  std::array<std::atomic<Nanoseconds>, 4099> in_writes;  ///< By inode number. Files that collide count as one.

  ~Totals() {
    const char* const path = std::getenv("SHARE_SPY_OUTPUT");
    std::FILE* const output = path != nullptr ? std::fopen(path, "we") : nullptr;
    if (output == nullptr) return;
    const auto share = [all = read_clock(CLOCK_PROCESS_CPUTIME_ID)](Nanoseconds part) {
      return static_cast<double>(part) / static_cast<double>(all);
    };
    (void)std::fprintf(output, R"({"thread": %f, "mutexes": %f, "file": %f})", share(busiest_thread),
                       share(under_mutexes), share(*std::max_element(in_writes.begin(), in_writes.end())));
    (void)std::fclose(output);
  }
};

constinit Totals totals{};

struct ThreadEnd {
  ~ThreadEnd() {
    const Nanoseconds own = read_clock();
    Nanoseconds most = totals.busiest_thread;
    while (own > most && !totals.busiest_thread.compare_exchange_weak(most, own)) {
    }
  }
};

thread_local int mutexes_held = 0;
thread_local Nanoseconds held_since = 0;

void on_locked() {
  [[maybe_unused]] thread_local const ThreadEnd end;
  if (mutexes_held++ == 0) held_since = read_clock();
}

void on_unlocked() {
  if (mutexes_held == 0) return;
  --mutexes_held;
  if (mutexes_held == 0) totals.under_mutexes += read_clock() - held_since;
}

template <auto Function, class... Args>
auto call_real(const char* name, Args... args) {
  static constinit std::atomic<void*> real = nullptr;  // A guard would take a mutex.
  if (real == nullptr) real = dlsym(RTLD_NEXT, name);
  return reinterpret_cast<decltype(Function)>(real.load())(args...);
}

template <auto Function, class... Args>
int wait_unlocked(const char* name, Args... args) {
  on_unlocked();
  const int outcome = call_real<Function>(name, args...);
  on_locked();
  return outcome;
}

template <auto Function, class... Args>
ssize_t time_write(const char* name, int file, Args... args) {
  struct stat status{};
  const bool is_regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  const Nanoseconds start = read_clock();
  const ssize_t outcome = call_real<Function>(name, file, args...);
  if (is_regular) totals.in_writes.at(status.st_ino % totals.in_writes.size()) += read_clock() - start;
  return outcome;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
#pragma GCC visibility push(default)
extern "C" {

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  const int outcome = call_real<pthread_mutex_lock>("pthread_mutex_lock", mutex);
  on_locked();
  return outcome;
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  on_unlocked();
  return call_real<pthread_mutex_unlock>("pthread_mutex_unlock", mutex);
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return wait_unlocked<pthread_cond_wait>("pthread_cond_wait", condition, mutex);
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock, const timespec* end) {
  return wait_unlocked<pthread_cond_clockwait>("pthread_cond_clockwait", condition, mutex, clock, end);
}

ssize_t write(int file, const void* data, size_t size) { return time_write<write>("write", file, data, size); }

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return time_write<pwrite>("pwrite", file, data, size, offset);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
