// The bytes of files, within one transaction. A small file with no hole but at its end has its contents in one row. Any
// other has a map of extents over segments.
#pragma once

#include <server/metadata/epochs.hpp>
#include <server/metadata/extent_map.hpp>
#include <server/metadata/inodes.hpp>
#include <server/metadata/segments.hpp>

namespace pfs::server {

/// Each change brings the inode's size and counts up to date, and leaves its times, its version and its saving to the
/// caller. One that is refused changes nothing.
class FileData {
 public:
  FileData(Records& records, Segments& segments, Epochs& epochs)
      : records_(records), segments_(segments), epochs_(epochs) {}

  /// `uploader` must own the upload. With `copied_at`, it is a move.
  Errc splice(FileId file, stored::Inode& inode, const protocol::NewData& data, protocol::SessionId uploader,
              std::optional<std::uint64_t> copied_at = std::nullopt);
  /// Makes a hole.
  Errc clear(FileId file, stored::Inode& inode, std::uint64_t first, std::uint64_t end);
  Errc resize(FileId file, stored::Inode& inode, std::uint64_t size);

  /// Unchecked, and empty if the file has extents.
  std::vector<std::byte> contents(FileId file, const stored::Inode& inode);
  /// Contents that fail their checksum are left out.
  protocol::Map::Reply map(FileId file, stored::Inode inode, std::uint64_t first, std::uint64_t end);
  protocol::Peek::Reply peek(const protocol::Peek& request);
  /// How often those two have met a wrong checksum.
  [[nodiscard]] std::size_t bad_checksums() const { return bad_checksums_; }

  /// How often it has left segments to be freed under an orphan that is no file.
  [[nodiscard]] std::size_t orphans_made() const { return orphans_made_; }

  /// Of an inode that is going. It may be damaged.
  void erase_contents(FileId file, const LoadedInode& inode);
  /// Frees a page's worth of the segments of a file whose inode is gone. False if none was left.
  bool free_page(FileId file);

 private:
  /// A segment that this change brings.
  struct Fresh {
    protocol::SegmentId id;
    stored::Segment segment;
    bmi::ConstBytes contents;
  };

  std::optional<std::vector<std::byte>> checked_contents(FileId file, const stored::Inode& inode);
  void set_contents(FileId file, stored::Inode& inode, bmi::ConstBytes contents);
  Errc splice_contents(FileId file, stored::Inode& inode, const protocol::NewData& data);
  template <class Edit>
  Errc edit_map(FileId file, stored::Inode& inode, std::vector<Fresh> fresh, const Edit& edit);
  void release(stored::Inode& inode, const std::map<protocol::SegmentId, std::uint64_t>& cut_bytes);
  Errc move(ExtentMap& map, const protocol::Extents& extents, std::uint64_t copied_at);
  bool describe_segments(protocol::Map::Reply& reply);

  Records& records_;
  Segments& segments_;
  Epochs& epochs_;
  std::size_t bad_checksums_ = 0;
  std::size_t orphans_made_ = 0;
};

}  // namespace pfs::server
