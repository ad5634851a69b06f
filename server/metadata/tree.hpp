// Directories and their entries, within one transaction.
#pragma once

#include <server/metadata/files.hpp>
#include <set>

namespace pfs::server {

/// Targets have passed is_valid(). An edit that is refused changes nothing.
class Tree {
 public:
  /// Where a target's entry is or would be, and what is there.
  struct Slot {
    Errc outcome = Errc::ok;
    stored::Entry entry{};  ///< If the outcome is Errc::ok.
    FileId directory{};     ///< None if the target is the inode that it starts at, or the way to it is broken.
    std::string name{};
    bool is_writable = false;  ///< Whether an entry can be put there.
  };

  struct Touched {
    std::set<FileId> directories;  ///< Those that have gone, or whose names have changed.
    bool has_moved_directory = false;
  };

  /// Borrows all. `now` is the time of this transaction.
  Tree(Records& records, Inodes& inodes, FileData& data, Files& files, Time now)
      : records_(records), inodes_(inodes), data_(data), files_(files), now_(now) {}

  void make_root(const Attributes& attributes);

  /// Whether a directory's time of modification follows its names, from now on.
  void set_stamping(bool stamps) { stamps_ = stamps; }
  /// What has changed since the last call.
  Touched take_touched() { return std::exchange(touched_, {}); }

  Slot find(const protocol::Target& target) { return find(target.start, target.path, target.only); }
  Slot find(FileId start, std::string_view path, FileId only = {});
  protocol::Found look(FileId start, std::string_view path, bool with_contents);
  protocol::List::Reply list(const protocol::List& request);

  /// Why a new inode of this kind cannot have the slot, if it cannot. It may bring `slot` up to date: a directory whose
  /// entry is damaged is found again.
  Errc admit(Slot& slot, Kind kind, IfTaken if_taken);
  /// Gives a file, a link or a new directory the slot that admit() has passed, and unlinks what was there. The caller
  /// counts the new name in the inode.
  void attach(const Slot& slot, stored::Entry entry);
  /// Writes the entry of the directory that admit() has found there, and gives its inode, made anew if it is damaged.
  stored::Inode mend_directory(const Slot& slot, const Attributes& attributes);

  Errc remove(const protocol::Target& target);
  Errc rename(const protocol::Target& from, const protocol::Rename& request);

 private:
  Errc enter(FileId start, std::string_view path);
  protocol::Found describe(const stored::Entry& entry, bool with_contents);
  void find_damaged_directory(Slot& slot);
  Errc may_drop(const stored::Entry& entry);
  Errc may_hold(FileId directory, FileId moved);
  void drop(const stored::Entry& entry);
  void count(FileId directory, Kind kind, int change);

  Records& records_;
  Inodes& inodes_;
  FileData& data_;
  Files& files_;
  Time now_;
  bool stamps_ = false;
  Touched touched_;
  // The directory that was entered last, since neighbouring edits mostly share one. Moving or removing any clears it.
  FileId entered_start_{};
  std::string entered_path_;
  FileId entered_id_{};
};

}  // namespace pfs::server
