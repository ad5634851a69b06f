// Inodes and their extended attributes, within one transaction.
#pragma once

#include <map>
#include <protocol/keeper_messages.hpp>
#include <server/metadata/stored.hpp>

namespace pfs::server {

using LoadedInode = stored::Loaded<stored::Inode>;

class Inodes {
 public:
  explicit Inodes(Records& records) : records_(records) {}

  LoadedInode load(FileId file);
  /// For an inode that an entry names, so that its absence is damage. A scan's visitor may call this.
  LoadedInode load_named(FileId file);
  /// A directory's is written only by flush(), since most edits of a batch change the same one.
  void save(FileId file, const stored::Inode& inode);
  /// With its extended attributes.
  void erase(FileId file, const LoadedInode& inode);
  void flush();

  protocol::GetExtendedAttributes::Reply extended_attributes(FileId file);
  /// Brings the counts in `inode` up to date. A refusal changes nothing.
  Errc set_extended_attributes(FileId file, stored::Inode& inode, const protocol::SetExtendedAttributes& request);

 private:
  Records& records_;
  std::map<FileId, stored::Inode> directories_;
};

[[nodiscard]] Attributes attributes_of(const stored::Inode& inode);
void set_attributes(stored::Inode& inode, const Attributes& attributes);
[[nodiscard]] protocol::Node to_node(FileId file, stored::Inode inode);

}  // namespace pfs::server
