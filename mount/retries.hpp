// Threads that have been told ESTALE. The kernel then walks the path again, asking for every name, but only once. So
// that walk is not refused, and the file that it finds is opened at once and kept for it.
#pragma once

#include <sys/types.h>

#include <map>

#include "inode_cache.hpp"

namespace pfs::mount {

/// Safe from any thread.
class Retries {
 public:
  struct Retry {
    FileId inode{};           ///< Where the walk has come to.
    std::string last_name{};  ///< Once it has found a file, or nothing. A lookup of another name begins a new walk.
    std::optional<File> opened{};
    Instant answered = Clock::now();
  };

  void begin(pid_t thread, FileId inode) {
    const std::scoped_lock lock(mutex_);
    refused_at_.insert_or_assign(thread, Clock::now());
    retries_.insert_or_assign(thread, Retry{inode});
  }

  /// For calls with two paths, whose walks cannot be followed.
  [[nodiscard]] bool has_lately_begun(pid_t thread) {
    const std::scoped_lock lock(mutex_);
    const auto found = refused_at_.find(thread);
    return found != refused_at_.end() && !is_over(found->second);
  }

  void put(pid_t thread, Retry retry) {
    const std::scoped_lock lock(mutex_);
    retries_.insert_or_assign(thread, std::move(retry));
  }

  std::optional<Retry> take(pid_t thread) {
    const std::scoped_lock lock(mutex_);
    auto node = retries_.extract(thread);
    return node.empty() || is_over(node.mapped().answered) ? std::nullopt : std::optional(std::move(node.mapped()));
  }

  void forget_old() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(retries_, [](const auto& each) { return is_over(each.second.answered); });
    std::erase_if(refused_at_, [](const auto& each) { return is_over(each.second); });
  }

 private:
  /// Nothing tells us of a walk that the kernel has refused, or that was not for an open.
  static bool is_over(Instant answered) { return Clock::now() - answered > cache_time; }

  std::mutex mutex_;
  std::map<pid_t, Retry> retries_;
  std::map<pid_t, Instant> refused_at_;
};

}  // namespace pfs::mount
