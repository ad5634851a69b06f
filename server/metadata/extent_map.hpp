// One file's extents. They lie in pages, each of which has all of them between the end of the page before and its own,
// which is its key. A page that no cut would make smaller goes on in further rows.
// Changes are made in memory, so an edit that is refused half way leaves the records as they were.
#pragma once

#include <map>
#include <protocol/extents.hpp>
#include <server/metadata/stored.hpp>

namespace pfs::server {

class ExtentMap {
 public:
  ExtentMap(Records& records, FileId file) : records_(records), file_(file) {}

  /// A page that was needed could not be read. Nothing that it has said or done since is right, and it must not be
  /// saved.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

  /// Appends the extents from `first` on, cut to the range. It stops at the end of a page once there are `enough`, and
  /// gives the offset that it has reached.
  std::uint64_t read(std::uint64_t first, std::uint64_t end, std::size_t enough, protocol::Extents& extents);
  /// Those that share a byte with `extent`.
  protocol::Extents overlapping(const protocol::Extent& extent);

  /// Lays `extent` over whatever is there.
  void put(const protocol::Extent& extent);
  void clear(std::uint64_t first, std::uint64_t end);

  /// By how much the bytes that the map leads to have changed, for each segment.
  [[nodiscard]] const std::map<protocol::SegmentId, std::int64_t>& live_changes() const { return live_changes_; }
  /// Whether a page has grown past its limit, so that it must not be saved.
  [[nodiscard]] bool is_overfull() const;
  /// Gives the change in the number of extents.
  std::int64_t save();

  /// Gives a file that has no inode and no map these extents, only for take_page() to find.
  static void put_aside(Records& records, FileId file, std::span<const protocol::Extent> extents);
  /// Erases the first row of a file that is gone, damaged or not, and gives its extents. None if no page is left.
  static std::optional<protocol::Extents> take_page(Records& records, FileId file);

 private:
  struct Page {
    std::uint64_t known_start = 0;  ///< The lowest offset that is known to lie in it.
    std::uint64_t used_end = 0;     ///< No extent of it goes further.
    std::size_t stored_extents = 0;
    std::size_t stored_rows = 0;
    bool is_dirty = false;
    protocol::Extents extents{};
  };
  using Pages = std::map<std::uint64_t, Page>;  ///< By their ends.

  Pages::iterator page_at(std::uint64_t offset);
  /// Calls `visit` with each page that has a byte of `extent`, and the parts of it that lie there.
  template <class Visit>
  void for_each_page(const protocol::Extent& extent, const Visit& visit);
  void cut_out(Page& page, const protocol::Extent& cover);
  [[nodiscard]] std::string row_key(std::uint64_t end, std::size_t row) const;
  void erase_rows(std::uint64_t end, std::size_t first, std::size_t count);
  std::size_t write(std::uint64_t end, protocol::Extents extents, std::size_t stored_rows);

  Records& records_;
  FileId file_;
  Pages pages_;
  std::map<protocol::SegmentId, std::int64_t> live_changes_;
  bool is_damaged_ = false;
};

}  // namespace pfs::server
