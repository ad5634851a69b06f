// One file that programs on this host have open: their gathered writes, their readers and their locks.
#pragma once

#include <atomic>
#include <boost/icl/interval_set.hpp>
#include <map>

#include "inode_cache.hpp"
#include "lock_table.hpp"

namespace pfs::mount {

/// What all open files hold together.
struct Holdings {
  std::atomic<std::size_t> gathered_bytes = 0;
  std::atomic<std::size_t> idle_readers = 0;
  std::atomic<std::size_t> holds = 0;  ///< One for each file, and one more once it has been locked.

  [[nodiscard]] Result<void> check_room() const;
};

/// What the kernel does with a file's pages at an answer that gives its attributes.
enum class Pages : bool {
  follow_time,  ///< It drops them if the time of modification is new.
  stay,
};

struct Access {
  bool will_read = false;
  bool may_read = false;
  bool may_write = false;
  bool is_direct = false;  ///< Its reads and writes go past the kernel's cache.
};

/// Safe from any thread. Its writes take effect in the order given.
///
/// When writes are lost, the handles that made them fail from then on, so that no later success can hide the loss. When
/// locks are lost, all its handles do.
class OpenFile {
 public:
  /// Borrows the last three. `anchor` only keeps the file from being collected.
  OpenFile(File anchor, InodeCache& cache, Holdings& holdings, const bmi::LogSink& log);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  [[nodiscard]] FileId id() const { return id_; }

  /// `opened` has just heard from the keeper. Gives whether the kernel may keep the file's pages.
  bool add_handle(HandleId handle, File opened, Access access);
  /// Commits, and ends the locks that were taken through it.
  void remove_handle(HandleId handle);
  /// The keeper has said this of the file.
  void note_version(std::uint64_t version);
  /// Likewise, and the kernel is to hear it. True if that will leave readers with pages of an older version.
  [[nodiscard]] bool note_status(const Entry& entry, Pages pages);
  [[nodiscard]] std::uint64_t version();
  [[nodiscard]] bool is_direct(HandleId handle);

  Result<std::size_t> read(HandleId handle, std::uint64_t offset, bmi::Bytes room);
  /// UINT64_MAX if there is none.
  Result<std::uint64_t> seek(HandleId handle, std::uint64_t offset, Seek wanted);
  /// With no `offset`, the data goes in one piece to wherever the file then ends.
  Result<void> write(HandleId handle, std::optional<std::uint64_t> offset, bmi::ConstBytes data);
  /// Commits, and then has `step` change the file. `handle` may be none.
  Result<void> edit(HandleId handle, const std::function<Result<void>(File&)>& step);
  [[nodiscard]] bool has_gathered();
  [[nodiscard]] bool has_appends();
  /// The handles hear of a failure.
  void commit();
  /// Commits, and fails if writes have been lost since this last said so for `handle`.
  Result<void> sync(HandleId handle);
  /// As sync(), if `handle` may write.
  Result<void> close(HandleId handle);

  /// Errc::locked if another's lock stands in the way.
  Result<void> lock(const HeldLock& wanted);
  Result<void> unlock(HandleId handle, LockOwner owner, const Lock& range);
  [[nodiscard]] bool has_shared_lock(LockOwner owner, LockFamily family);
  /// Whether what excludes `wanted` may be about to go: the kernel tells of a last close only after that has returned.
  [[nodiscard]] bool is_obstacle_closing(LockOwner owner, const Lock& wanted);
  /// The process of another host's lock is 0.
  Result<std::optional<HeldLock>> find_obstacle(LockOwner owner, const Lock& wanted);

  /// Nothing if the kernel's pages are known to be current. Otherwise, what to pass on once they have been dropped.
  struct PageMark {
    std::uint64_t version;
    std::uint64_t edits;
  };
  [[nodiscard]] std::optional<PageMark> stale_pages(HandleId handle);
  void note_pages_dropped(PageMark mark);

  std::atomic<bool> awaits_drop = false;  ///< From when note_status() is true until the pages have gone.

  /// Commits what has waited long enough, and ends readers that are idle. False if it needs no further call.
  bool tend(Instant now);

 private:
  struct Handle {
    PageMark at_open;
    Access access;
    bool has_gathered = false;
    std::optional<Error> failure{};      ///< Final.
    std::optional<Error> others_loss{};  ///< For its next sync.
    bool has_lost_locks = false;
    bool has_been_closed = false;  ///< By some descriptor.
  };

  struct Reader {
    File file;
    std::uint64_t generation;
    std::uint64_t next_offset = 0;
    bool is_streaming = false;
    Instant used_at = Clock::now();
  };

  using Turn = std::unique_lock<std::mutex>;

  Result<void> check(HandleId handle, bool is_change);
  [[nodiscard]] bool has_lost_locks(HandleId handle) const;
  void vouch_for_pages(const Handle& handle);
  /// For the answer to an open or a lock, which no cache has held.
  void note_latest_version(std::uint64_t version);
  void end_readers();
  Result<Reader> take_reader(std::uint64_t offset);
  void put_back(Reader reader);
  template <class Step>
  std::invoke_result_t<Step, File&> with_reader(HandleId handle, std::uint64_t offset, std::uint64_t end,
                                                const Step& step);
  [[nodiscard]] bool has_gathered_in(std::uint64_t start, std::uint64_t end);

  // These need the turn.
  Result<File*> writer();
  Result<void> gather(std::optional<std::uint64_t> offset, bmi::ConstBytes data);
  Result<void> commit(const Turn& turn);
  void end_gathering(const Result<void>& outcome);
  void set_cost(std::size_t bytes);
  Result<void> reduce_locks(LockTable wanted);
  Result<void> send_locks(LockTable wanted);
  void lose_locks(const Error& error);

  InodeCache& cache_;
  Holdings& holdings_;
  const bmi::LogSink& log_;
  FileId id_;
  const File anchor_;

  std::mutex turn_;  ///< For the calls that change the file or its locks, across their waits. It guards these:
  std::optional<File> locker_;
  bool has_been_locked_ = false;
  std::optional<File> writer_;
  std::vector<std::byte> appended_;
  std::size_t gathered_bytes_ = 0;
  std::size_t cost_ = 0;
  Instant first_gathered_at_{};
  Instant last_gathered_at_{};

  std::mutex mutex_;  ///< Never held across a wait. It guards the rest.
  std::map<HandleId, Handle> handles_;
  LockTable locks_;                  ///< A change needs the turn too, so that alone is enough to read it.
  std::optional<File> under_locks_;  ///< While there are locks, readers and writers are duplicates of this.
  boost::icl::interval_set<std::uint64_t> gathered_;
  bool has_appends_ = false;
  std::vector<Reader> readers_;   ///< The idle ones.
  std::uint64_t generation_ = 0;  ///< Counts the changes that a reader must hear of.
  std::uint64_t version_ = 0;
  std::uint64_t told_version_ = anchor_.last_version();
  Time told_time_ = anchor_.last_stat().attributes.modified;
  std::uint64_t edits_ = 0;  ///< Counts this host's writes and commits.
  std::optional<std::uint64_t> pages_version_;
};

}  // namespace pfs::mount
