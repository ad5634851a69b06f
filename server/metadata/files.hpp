// The life of a file's inode, from its last name to its end, and the lists that it is on meanwhile.
#pragma once

#include <server/metadata/file_data.hpp>

namespace pfs::server {

/// How much a file would gain by compaction.
enum class Waste : std::uint8_t {
  little,
  some,  ///< Worth it once the file is left alone.
  much,  ///< Worth it while it is being written.
};

[[nodiscard]] Waste waste_of(const stored::Inode& inode);

class Files {
 public:
  /// Whether a client may have the file open.
  using IsInUse = std::function<bool(FileId file, const LoadedInode& inode)>;

  Files(Records& records, Inodes& inodes, FileData& data, IsInUse is_in_use)
      : records_(records), inodes_(inodes), data_(data), is_in_use_(std::move(is_in_use)) {}

  /// Saves an inode whose data has changed, and lists it for compaction if that is due.
  void save(FileId file, const stored::Inode& inode);
  void mark_damaged(FileId file, stored::Inode& inode, bool is_damaged);

  /// One of the names of a file or a link has gone.
  void unlink(FileId file, Time now);
  /// It has no name, and will get none. It goes once no client has it open.
  void make_orphan(FileId file);
  [[nodiscard]] std::size_t orphans_made() const { return orphans_made_; }

  /// Takes one step towards the end of an orphan that no client has open. True once it is gone.
  bool reap(FileId file);

 private:
  void erase_inode(FileId file, const LoadedInode& inode);

  Records& records_;
  Inodes& inodes_;
  FileData& data_;
  IsInUse is_in_use_;
  std::size_t orphans_made_ = 0;
};

}  // namespace pfs::server
