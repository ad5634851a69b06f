// One listing of a directory. Each name keeps its place for as long as the listing is open, whatever comes and goes.
#pragma once

#include <atomic>
#include <deque>

#include "inode_cache.hpp"

namespace pfs::mount {

/// For one thread at a time. A place counts the names that come before it.
class DirectoryReader {
 public:
  /// Borrows `all_bytes`, which counts what all listings hold.
  DirectoryReader(FileId directory, std::atomic<std::size_t>& all_bytes)
      : directory_(directory), all_bytes_(all_bytes) {}
  DirectoryReader(const DirectoryReader&) = delete;
  DirectoryReader& operator=(const DirectoryReader&) = delete;
  ~DirectoryReader() { all_bytes_ -= counted_bytes_; }

  /// Forgets all places.
  void rewind();
  /// Gets names from `place` on ready: at least one, unless the directory ends there. If it must ask, it asks for
  /// `most`.
  Result<void> prepare(Inodes& inodes, std::uint64_t place, std::size_t most);
  /// When the names that are ready were asked for, if there are any.
  [[nodiscard]] std::optional<Instant> asked() const;
  /// Has the next prepare() ask again.
  void expire() { page_.clear(); }
  /// Offers each that is ready, with the place after it, until one is refused. An entry whose record is damaged has no
  /// id.
  void give(const std::function<bool(const Entry&, std::uint64_t)>& take);

 private:
  struct Item {
    Entry entry;
    std::uint64_t place;
  };

  [[nodiscard]] std::uint64_t end_place() const { return first_place_ + names_.size(); }
  Result<void> fetch(Inodes& inodes, const std::string& after, std::size_t most);
  void trim();

  FileId directory_;
  std::atomic<std::size_t>& all_bytes_;
  std::size_t counted_bytes_ = 0;
  std::deque<std::string> names_;  ///< Those that have places, from `first_place_` on. They are in byte order.
  std::size_t name_bytes_ = 0;
  std::uint64_t first_place_ = 0;
  std::uint64_t place_ = 0;  ///< Where the kernel last asked.
  std::vector<Item> page_;
  std::uint64_t page_start_ = 0;     ///< The page has all that follows this place, up to its last item.
  std::optional<std::string> next_;  ///< Where the page was cut off, if the directory goes on.
  Instant asked_{};
};

}  // namespace pfs::mount
