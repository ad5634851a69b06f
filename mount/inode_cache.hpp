// What the kernel has lately been told of inodes and their names. An inode's number is its id, so nothing here is
// needed to serve a request, and the cache can be small however many inodes the kernel remembers.
#pragma once

#include <bmi/types.hpp>
#include <list>
#include <mutex>
#include <pfs/inodes.hpp>
#include <unordered_map>

namespace pfs::mount {

using Clock = bmi::Clock;
using Instant = Clock::time_point;

/// For how long names and attributes may be believed.
inline constexpr std::chrono::seconds cache_time{1};

inline constexpr std::string_view capabilities_name = "security.capability";

/// All that stat(2) shows.
struct Status {
  FileId id{};
  Kind kind = Kind::file;
  Attributes attributes;
  Time changed;
  std::uint32_t links = 0;
  std::uint64_t size = 0;
  std::uint64_t stored_bytes = 0;
  std::uint64_t device_number = 0;
};

[[nodiscard]] inline bool has_same_rights(const Attributes& one, const Attributes& other) {
  return one.mode == other.mode && one.user == other.user && one.group == other.group;
}

[[nodiscard]] Status status_of(const Entry& entry);

enum class Doubts : bool { heed, ignore };

/// Safe from any thread. An `asked` is an instant at which the keeper had yet to give that answer; for the answer to a
/// change, the one at which it came.
class InodeCache {
 public:
  struct Known {
    Status status;  ///< Its size counts this host's writes.
    Instant asked;
    bool is_outdated = false;  ///< This host has changed it since.
  };

  explicit InodeCache(std::size_t capacity) : capacity_(capacity) {}

  /// The kernel is about to be given this.
  void tell(const Entry& entry, Instant asked);
  /// Likewise with a name. False if the kernel must not keep the name, since an open could not check it.
  bool tell(FileId directory, std::string_view name, const Entry& entry, Instant asked);
  /// Whether the kernel had been given the name.
  bool note_absence(FileId directory, std::string_view name);
  [[nodiscard]] std::optional<Known> find(FileId inode);
  /// However old. It has no links if this host has removed a name of it.
  [[nodiscard]] std::optional<Status> last_status(FileId inode);
  /// What the kernel takes the name to lead to, or none.
  [[nodiscard]] FileId find(FileId directory, std::string_view name, Instant now);
  /// Whether the kernel has been given different attributes in close succession, since this was last asked. Of answers
  /// that overlap it keeps the first to arrive, which may be the older.
  [[nodiscard]] bool take_conflict(FileId inode);
  [[nodiscard]] FileId directory_of(FileId inode);

  /// The names that a walk to `inode` may have taken from the kernel's cache. Nothing if some of those are forgotten,
  /// or in doubt. It begins no higher than `top`.
  [[nodiscard]] std::optional<Way> way_to(FileId inode, Instant now, Doubts doubts = Doubts::heed, FileId top = {});
  /// One of those names has proved wrong.
  void doubt_way_to(FileId inode);
  /// A lookup has come to it on a wrong way, which the one name that is kept of it may not show.
  void note_wrong_way(FileId inode, Instant now);
  [[nodiscard]] bool has_wrong_way(FileId inode, Instant now);
  /// As much of its path as is known, for a message.
  [[nodiscard]] std::string shown(FileId inode);

  // What this host has done.

  void note_removal(FileId directory, std::string_view name, Instant now);
  void note_rename(FileId directory, std::string_view name, FileId new_directory, std::string_view new_name,
                   Instant now);
  void note_write(FileId file, std::uint64_t end, Instant now);
  /// The keeper's answers from before now are out of date.
  void note_change(FileId inode, Instant now);
  /// Likewise, and nothing that was known of it is to be used.
  void expire(FileId inode, Instant now);
  [[nodiscard]] bool has_changed_since(FileId inode, Instant asked);
  /// Whether a later answer has come, from whomever the change.
  [[nodiscard]] bool has_heard_since(FileId inode, Instant asked);
  /// Whether it has changed anything at all.
  [[nodiscard]] bool has_changed_since(Instant asked);

  // The kernel asks for a file's capabilities before each write.

  void note_extended(FileId inode, std::span<const ExtendedAttribute> all, Instant asked);
  [[nodiscard]] bool lacks_extended(FileId inode, std::string_view name, Instant now);

  /// The version of the file that the kernel's pages are of, while nobody has it open.
  std::optional<std::uint64_t> exchange_pages(FileId file, std::optional<std::uint64_t> version);

 private:
  struct Record {
    Status status;
    Instant asked{};       ///< None if it has no status.
    Instant changed_at{};  ///< By this host.
    Instant expired_at{};
    Instant told_at{};
    bool has_conflict = false;
    bool is_removed = false;
    std::string key{};  ///< Its directory and its name, if it has those.
    Instant named_at{};
    bool is_doubted = false;
    Instant misled_at{};
    Instant bare_at{};       ///< It had no extended attribute then,
    Instant powerless_at{};  ///< or no capabilities.
    std::optional<std::uint64_t> pages{};
  };

  Record* peek(FileId inode);
  Record& touch(FileId inode);
  Record* named(const std::string& key);
  void set_status(Record& record, const Entry& entry, Instant asked);
  void set_name(Record& record, std::string key);
  void unname(Record& record);

  std::mutex mutex_;
  std::size_t capacity_;
  std::list<Record> records_;  ///< The last used first.
  std::unordered_map<FileId, std::list<Record>::iterator> by_id_;
  /// Its keys point into the records. Of two that have had one name, it leads to the later.
  std::unordered_map<std::string_view, Record*> by_name_;
  Instant last_forgotten_name_{};
  Instant last_change_{};
};

}  // namespace pfs::mount
