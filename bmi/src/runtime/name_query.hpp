// One question to the system's resolver, which another thread answers.
#pragma once

#include <atomic>
#include <base/wakeup.hpp>
#include <memory>
#include <vector>

namespace bmi::core {

/// The IP addresses of a name, as text. Errc::unreachable says that it has none; any other error, that nobody knows.
using NameAnswer = Result<std::vector<std::string>>;

/// Asks on this thread, and so may wait for a name server.
[[nodiscard]] NameAnswer resolve_name(const std::string& name);

/// It refers to nothing of the context that asks, which therefore never has to wait for it.
class NameQuery {
 public:
  NameQuery(std::string name, std::shared_ptr<const base::Wakeup> wakeup)
      : name_(std::move(name)), wakeup_(std::move(wakeup)) {}

  [[nodiscard]] const std::string& name() const { return name_; }

  /// Called once, on any thread.
  void finish(NameAnswer answer) {
    answer_.emplace(std::move(answer));
    is_finished_ = true;
    wakeup_->signal();
  }
  /// Null until it is finished.
  [[nodiscard]] NameAnswer* answer() { return is_finished_ && answer_ ? &*answer_ : nullptr; }

 private:
  const std::string name_;
  const std::shared_ptr<const base::Wakeup> wakeup_;
  std::optional<NameAnswer> answer_;
  std::atomic<bool> is_finished_ = false;
};

/// Has a new thread finish `query` with resolve_name().
void resolve_on_thread(const std::shared_ptr<NameQuery>& query);

}  // namespace bmi::core
