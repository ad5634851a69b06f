// Opens that have been told ESTALE. The kernel then walks the path again, asking for every name, but only once, so what
// that walk finds is opened at once and kept for it.
#pragma once

#include <sys/types.h>

#include <map>

#include "inode_cache.hpp"

namespace pfs::mount {

/// Safe from any thread.
class Retries {
 public:
  struct Retry {
    FileId file{};
    Instant began = Clock::now();
    std::optional<File> opened{};

    /// The walk may have been refused after it had found the file, and this be a later one.
    [[nodiscard]] bool is_fresh() const { return opened && Clock::now() - began < std::chrono::milliseconds(20); }
  };

  void expect(pid_t thread, FileId file) { put(thread, {file}); }
  void keep(pid_t thread, File opened) { put(thread, {opened.last_stat().id, Clock::now(), std::move(opened)}); }

  [[nodiscard]] bool is_expected(pid_t thread) {
    const std::scoped_lock lock(mutex_);
    return retries_.contains(thread);
  }

  std::optional<Retry> take(pid_t thread) {
    const std::scoped_lock lock(mutex_);
    auto node = retries_.extract(thread);
    return node.empty() ? std::nullopt : std::optional(std::move(node.mapped()));
  }

  /// A walk that has failed otherwise never comes back.
  void forget_old() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(retries_, [](const auto& each) { return Clock::now() - each.second.began > 5 * cache_time; });
  }

 private:
  void put(pid_t thread, Retry retry) {
    const std::scoped_lock lock(mutex_);
    retries_.insert_or_assign(thread, std::move(retry));
  }

  std::mutex mutex_;
  std::map<pid_t, Retry> retries_;
};

}  // namespace pfs::mount
