// The file system by the ids of its inodes, as a mount or a file server needs it. Each call is one request.
#pragma once

#include <pfs/client.hpp>

namespace pfs {

/// A way down from a directory. No rename above `start` changes what it means, and no link is followed.
struct Way {
  FileId start{};
  std::string path{};  ///< Names, each after a slash. Empty: `start` itself.
  FileId only{};       ///< If set, a call fails with Errc::changed where the path leads to another.
};

struct NewInode {
  Kind kind = Kind::file;
  std::uint32_t mode = 0;
  std::uint32_t user = 0;
  std::uint32_t group = 0;
  std::string link_target{};
  std::uint64_t device_number = 0;
};

struct Opening {
  std::string shown;                        ///< The file's path, for messages.
  std::chrono::milliseconds cache_time{0};  ///< As in OpenOptions.
  bool will_read = false;                   ///< The same request brings the start of the map, or a small file's data.
};

struct Lookup {
  std::optional<Entry> directory;  ///< None if its own record is damaged.
  std::optional<Entry> entry;      ///< None if it has no such name.
};

struct NewName {
  std::optional<Entry> directory;  ///< As it is afterwards.
  Entry entry;
  /// This client has made the directory, and no other has changed its names or moved any directory since. None will
  /// until `delegation_time` after this call began.
  bool is_delegated = false;
  std::optional<File> file{};  ///< From Inodes::create().
};

enum class IfAttribute : std::uint8_t { either, absent, present };

/// A change of names sets the directories' times of modification, and a new inode's times, by the keeper's clock.
/// Entries have no name, but in a Page. Safe from any thread.
class PFS_EXPORT Inodes {
 public:
  static constexpr FileId root{1};

  /// It must end before `client`.
  explicit Inodes(Client& client) : state_(client.state_.get()) {}

  Result<Entry> stat(FileId inode) { return stat(Way{inode}); }
  Result<Entry> stat(const Way& way);
  /// Fails with Errc::changed if `directory` leads nowhere.
  Result<Lookup> look(const Way& directory, std::string_view name);
  /// Fails with Errc::damaged if damage hides names.
  Result<Page> list(FileId directory, std::string_view after, std::size_t most);
  /// With a `name`, it fails with Errc::changed unless that leads to `file`.
  Result<File> open(FileId file, const std::optional<Way>& name, Opening opening);

  Result<NewName> make(FileId directory, std::string_view name, const NewInode& inode);
  /// Makes a file, and opens it.
  Result<NewName> create(FileId directory, std::string_view name, const NewInode& inode, Opening opening);
  /// `existing` needs its `only`.
  Result<NewName> link(FileId directory, std::string_view name, const Way& existing);
  /// These two give the inodes that their ways start at, as they are afterwards.
  Result<std::vector<Entry>> remove(const Way& name);
  Result<std::vector<Entry>> rename(const Way& from, const Way& to, IfTaken if_taken);

  /// With `size`, a file is first cut or grown.
  Result<Entry> set_attributes(FileId inode, const AttributeChanges& changes, std::optional<std::uint64_t> size = {});
  Result<std::vector<ExtendedAttribute>> extended_attributes(FileId inode);
  Result<Entry> set_extended_attribute(FileId inode, ExtendedAttribute attribute, IfAttribute condition);
  Result<Entry> remove_extended_attribute(FileId inode, std::string_view name);

  /// The sum over the servers that answer, as the keeper heard of it within the last seconds.
  Result<Space> space();

 private:
  Client::State* state_;
};

}  // namespace pfs
