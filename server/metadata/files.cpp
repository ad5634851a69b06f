#include "files.hpp"

#include <protocol/compaction.hpp>

namespace pfs::server {

Waste waste_of(const stored::Inode& inode) {
  constexpr std::uint64_t mib = std::uint64_t{1} << 20U;
  if (inode.extents == 0 || inode.links == 0 || inode.awaits_migration) return Waste::little;
  const std::uint64_t live = inode.stored_bytes;
  const std::uint64_t dead = inode.segment_bytes - std::min(inode.segment_bytes, live);
  if (dead > std::max(live, 16 * mib) || inode.inline_bytes > std::clamp(live / 4, 16 * mib, 256 * mib)) {
    return Waste::much;
  }
  const bool is_worth_it = (dead > mib / 8 && protocol::is_wasteful(inode.segment_bytes, live)) ||
                           inode.inline_bytes > mib || protocol::is_fragmented(inode.extents, live);
  return is_worth_it ? Waste::some : Waste::little;
}

void Files::save(FileId file, const stored::Inode& inode) {
  inodes_.save(file, inode);
  if (waste_of(inode) != Waste::little) records_.add_key(Table::compactions, key_of(file));
}

void Files::mark_damaged(FileId file, stored::Inode& inode, bool is_damaged) {
  if (std::exchange(inode.known_damaged, is_damaged) == is_damaged) return;
  if (is_damaged && inode.links > 0) {
    records_.add_key(Table::damaged_files, key_of(file));
  } else {
    records_.drop_key(Table::damaged_files, key_of(file));
  }
}

void Files::unlink(FileId file, Time now) {
  LoadedInode inode = inodes_.load(file);
  if (inode.outcome == Errc::not_found || inode.is_in_gap) return;
  if (inode) {
    --inode->links;
    inode->changed = now;
    if (inode->links > 0) return inodes_.save(file, inode.value);
  }
  if (!inode || inode->known_damaged) records_.drop_key(Table::damaged_files, key_of(file));
  // Freeing a map may be long work, which is left to the housekeeper.
  if (inode && inode->extents == 0 && !is_in_use_(file, inode)) return erase_inode(file, inode);
  if (inode) inodes_.save(file, inode.value);
  make_orphan(file);
}

void Files::make_orphan(FileId file) {
  records_.add_key(Table::orphans, key_of(file));
  ++orphans_made_;
}

void Files::erase_inode(FileId file, const LoadedInode& inode) {
  data_.erase_contents(file, inode);
  inodes_.erase(file, inode);
}

// The inode goes first, so that nobody can open a file whose map is half gone.
bool Files::reap(FileId file) {
  const LoadedInode inode = inodes_.load(file);
  if (inode.outcome != Errc::not_found && !inode.is_in_gap) erase_inode(file, inode);
  if (data_.free_page(file)) return false;
  records_.erase(Table::orphans, key_of(file));
  return true;
}

}  // namespace pfs::server
