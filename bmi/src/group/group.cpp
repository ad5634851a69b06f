#include "group/group.hpp"

#include <base/blocked_signals.hpp>
#include <system_error>

namespace bmi::core {

Result<std::shared_ptr<Group>> Group::open(const Options& options, const Credentials& credentials, Platform& platform,
                                           std::size_t members) {
  auto group = std::make_shared<Group>(options, credentials, platform, members);
  TRY(group->placement_.open());
  TRY(group->listener_.open());
  return group;
}

Group::Group(const Options& options, const Credentials& credentials, Platform& platform, std::size_t members)
    : placement_(members, options.timeout, platform.now()), listener_(options, credentials, platform, placement_) {}

Group::~Group() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  listener_.wake();
  thread_.join();
}

Result<void> Group::start_thread() try {
  const base::BlockedSignals inherited;
  thread_ = std::thread([this] { listen(); });
  return {};
} catch (const std::system_error& error) {
  return base::fail_errno(error.code().value(), "cannot start the thread that listens for the group");
}

// NOLINTNEXTLINE(bugprone-exception-escape): Result::error() throws only if it is asked of a success.
void Group::listen() noexcept {
  pthread_setname_np(pthread_self(), "bmi-listener");
  while (!stopping_) {
    try {
      listener_.poll(std::chrono::milliseconds::max());
    } catch (const std::bad_alloc&) {
      // At worst a connection was dropped, and its dialler tries again.
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

}  // namespace bmi::core
