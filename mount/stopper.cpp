#include "stopper.hpp"

#include <csignal>

namespace pfs::mount {

// The loop sleeps on a semaphore, which only a handled signal interrupts. One may come just too early, so it is
// repeated.
Stopper::Stopper(fuse_session& session, std::function<void()> prepare) {
  sigset_t endings;
  sigemptyset(&endings);
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    struct sigaction inherited{};
    if (sigaction(number, nullptr, &inherited) == 0 && inherited.sa_handler != SIG_IGN) sigaddset(&endings, number);
  }
  sigaddset(&endings, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  struct sigaction interruption{};
  interruption.sa_handler = [](int /*number*/) {};
  sigaction(SIGUSR1, &interruption, nullptr);
  thread_ = std::jthread(
      [&session, endings, prepare = std::move(prepare), loop = pthread_self()](const std::stop_token& stop) {
        int number = 0;
        sigwait(&endings, &number);
        prepare();
        if (!stop.stop_requested()) fuse_session_exit(&session);
        for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20)))
          pthread_kill(loop, SIGUSR1);
      });
}

Stopper::~Stopper() {
  thread_.request_stop();
  pthread_kill(thread_.native_handle(), SIGUSR2);
}

}  // namespace pfs::mount
