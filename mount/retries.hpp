// Threads that have been told ESTALE. The kernel then walks the path again, asking for every name, but only once, and
// it does not tell us when that walk begins or ends. So a call is excused from its check only where it is sure to be
// the one that was refused.
#pragma once

#include <sys/types.h>

#include <map>

#include "inode_cache.hpp"

namespace pfs::mount {

enum class Refused : std::uint8_t {
  other,
  opening,
  change_of_names,
};

/// Safe from any thread.
class Retries {
 public:
  struct Retry {
    FileId refused{};
    bool is_sure = false;            ///< The thread is in an open, and nothing shows that the kernel has given it up.
    std::optional<Status> status{};  ///< As the kernel had it of the refused inode.
    FileId start{};                  ///< Of the new walk. The names above it do not matter.
    FileId reached{};
    FileId directory{};       ///< Of its last lookup.
    std::string last_name{};  ///< Once it has found a file, or nothing. A lookup of another name begins a new walk.
    std::optional<File> opened{};  ///< So that the file outlasts its name until the call has come.
    Instant answered = Clock::now();

    [[nodiscard]] bool excuses(FileId inode) const { return is_sure && (inode == reached || inode == refused); }
  };

  /// The threads that this process cannot see are all numbered 0.
  void begin(pid_t thread, FileId inode, const std::optional<Status>& status, Refused call) {
    const std::scoped_lock lock(mutex_);
    if (call == Refused::change_of_names) changes_.insert_or_assign(thread, Clock::now());
    retries_.insert_or_assign(thread, Retry{inode, call == Refused::opening && thread != 0, status});
  }

  /// Whether its last change of names was refused. One with two paths has two walks, which cannot be followed.
  [[nodiscard]] bool take_change(pid_t thread) {
    const std::scoped_lock lock(mutex_);
    const auto node = changes_.extract(thread);
    return !node.empty() && !is_over(node.mapped());
  }

  void put(pid_t thread, Retry retry) {
    const std::scoped_lock lock(mutex_);
    retry.answered = Clock::now();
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
    std::erase_if(changes_, [](const auto& each) { return is_over(each.second); });
  }

 private:
  static bool is_over(Instant answered) { return Clock::now() - answered > cache_time; }

  std::mutex mutex_;
  std::map<pid_t, Retry> retries_;
  std::map<pid_t, Instant> changes_;
};

}  // namespace pfs::mount
