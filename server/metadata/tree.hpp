// Directories, files and links as rows of the store, within one transaction.
#pragma once

#include <protocol/messages.hpp>
#include <server/metadata/store.hpp>

namespace pfs::server {

/// Big-endian, so that keys sort as their numbers do.
[[nodiscard]] std::string key_of(std::uint64_t number);
[[nodiscard]] inline std::string key_of(FileId id) { return key_of(static_cast<std::uint64_t>(id)); }

/// Paths must pass is_path(), and links in them are not followed. An edit that is refused changes nothing.
class Tree {
 public:
  explicit Tree(Transaction& transaction) : transaction_(transaction) {}

  void make_root();
  protocol::Found look(std::string_view path, bool with_contents);
  protocol::List::Reply list(const protocol::List& request);
  /// Whether a put could give `path` to a file.
  Errc takes_file(std::string_view path);
  [[nodiscard]] bool has_striped(FileId file);

  Errc put(std::string_view path, Entry entry, IfTaken if_taken);
  Errc remove(std::string_view path);
  Errc rename(std::string_view from, std::string_view to);

  /// The objects of the files that edits have removed since the last call.
  std::vector<protocol::Garbage> take_garbage() { return std::exchange(garbage_, {}); }

 private:
  /// Where a path's record is or would be, and what is there.
  struct Slot {
    std::string key;  ///< Empty if there is no such directory, as `found.outcome` explains.
    protocol::Found found;
  };

  Slot find(std::string_view path);
  protocol::Found load(std::string_view key);
  void add_contents(Entry& entry);
  void store(std::string_view key, const Entry& entry);
  bool is_empty(FileId directory);
  void drop_data(const Entry& entry);

  Transaction& transaction_;
  std::vector<protocol::Garbage> garbage_;
  // Neighbouring edits mostly share a directory.
  std::string last_directory_;
  FileId last_directory_id_{};
};

}  // namespace pfs::server
