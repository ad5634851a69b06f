// Directories, files and links as records, within one transaction.
#pragma once

#include <protocol/messages.hpp>
#include <server/metadata/records.hpp>

namespace pfs::server {

/// A path that passes is_path(), and the directory at which it starts. Links in it are not followed.
struct Path {
  FileId start = protocol::root_id;
  std::string_view text;
};

/// An edit that is refused changes nothing.
class Tree {
 public:
  explicit Tree(Records& records) : records_(records) {}

  void make_root(const Attributes& attributes);
  protocol::Found look(Path path, bool with_contents);
  protocol::List::Reply list(const protocol::List& request);
  /// Whether a put could give `path` to a file.
  Errc takes_file(Path path);

  /// Whether a file has the objects with this id. Only Use::unused allows their removal.
  enum class Use : std::uint8_t { used, unused, unknown };
  Use use_of(FileId file);

  /// A directory that is there already keeps its id, which `entry` then gets.
  Errc put(Path path, Entry& entry, IfTaken if_taken);
  /// `to` starts where `from` does, so that their texts tell whether one lies in the other.
  Errc rename(Path from, std::string_view to);
  // These fail with Errc::changed if `only` is set, and the name has another id.
  Errc remove(Path path, FileId only);
  Errc set_attributes(Path path, FileId only, const Attributes& attributes);
  Errc mark_damaged(Path path, FileId only, bool is_damaged);

  /// The files whose objects edits have given up since the last call.
  std::vector<protocol::DeadFile> take_garbage() { return std::exchange(garbage_, {}); }

  /// Writes an entry and the records that go with it, with no checks. Its directory need not be there yet.
  void insert(FileId directory, const Entry& entry);
  /// As insert(), for a name whose record is lost.
  void insert_damaged(FileId directory, std::string_view name);

 private:
  /// Where a path's record is or would be, and what is there.
  struct Slot {
    bool is_writable = false;  ///< If not, `found.outcome` says why.
    Table table = Table::entries;
    std::string key{};
    protocol::Found found{};
  };

  Slot find(Path path);
  Slot find_only(Path path, FileId only);
  std::optional<FileId> damaged_directory_at(const Slot& slot);
  Errc enter(Path directory);
  Slot load(Table table, std::string key);
  void store(const Slot& slot, const Entry& entry);
  void add_contents(Entry& entry);
  void add_data(std::string_view key, const Entry& entry);
  Errc may_drop(const Entry& entry);
  void drop_data(const Entry& entry);

  Records& records_;
  std::vector<protocol::DeadFile> garbage_;
  // The directory that was entered last, since neighbouring edits mostly share one. No edit changes the way to its
  // own directory, so this never goes stale.
  FileId entered_start_{};
  std::string entered_path_;
  FileId entered_id_{};
};

}  // namespace pfs::server
