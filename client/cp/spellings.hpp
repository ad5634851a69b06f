// Notices two names that a local directory takes for one, as it does if it ignores case.
#pragma once

#include <sys/stat.h>

#include <boost/unordered/unordered_flat_map.hpp>
#include <mutex>
#include <string>

#include "file_system.hpp"

namespace pfs::cp {

/// Two names are suspect if they differ only in case, or have led to one inode. They are two only if the directory
/// lists both. Once it has shown that it heeds case, it costs no more memory or time. Safe from any thread.
class Spellings {
 public:
  enum class Alias : std::uint8_t {
    no,
    yes,
    perhaps,  ///< A name that was taken is listed in a spelling that nothing ties to it.
  };

  /// Borrows `directory`.
  Spellings(int directory, const FileSystem& file_system) : directory_(directory), file_system_(file_system) {}

  /// Takes `name`, if it exists. False if another spelling has taken the same file.
  [[nodiscard]] bool claim(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return take(name);
  }

  /// Calls `put`, which gives `name` to a new file, unless another spelling has taken it. False if one has.
  template <class Put>
  [[nodiscard]] bool claim_and(const std::string& name, const Put& put) {
    const std::scoped_lock lock(mutex_);
    if (!take(name)) return false;
    forget_inode(name);
    put();
    return take(name);
  }

  /// Whether another spelling has taken the file that `name` leads to. This takes nothing, so `name` may be a draft's.
  [[nodiscard]] Alias is_alias(const std::string& name);

  /// For a name that is about to be removed.
  void release(const std::string& name);

 private:
  /// To the hash of the spelling that took it.
  using Takers = boost::unordered_flat_map<std::uint64_t, std::size_t>;

  [[nodiscard]] bool take(const std::string& name);
  [[nodiscard]] bool has_other_taker(const std::string& name, const struct stat& status);
  [[nodiscard]] bool heeds_inode_of(const struct stat& status) const;
  void forget_inode(const std::string& name);
  [[nodiscard]] bool may_have_alias(const std::string& name) const;
  [[nodiscard]] bool proves_exact(const std::string& name) const;
  [[nodiscard]] bool lists_both(std::size_t one, std::size_t other) const;
  [[nodiscard]] bool lists_all_taken();

  int directory_;
  const FileSystem& file_system_;
  std::mutex mutex_;
  Takers by_folded_name_;
  Takers by_inode_;
  /// The taken names with accents that no listing has shown yet, where each spelling may have its own inode number.
  boost::unordered_flat_set<std::size_t> unlisted_;
  bool heeds_case_ = false;
  bool has_useless_inodes_ = false;
};

}  // namespace pfs::cp
