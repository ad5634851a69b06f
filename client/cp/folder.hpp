// What a copy asks of a directory, on either side.
#pragma once

#include <ctime>
#include <pfs/client.hpp>

#include "name_set.hpp"

namespace pfs::cp {

using bmi::Bytes;
using bmi::ConstBytes;

/// In byte order of their names.
using ExtendedAttributes = std::vector<ExtendedAttribute>;

/// The last time that no change to a local file can be stamped with any more. That clock lags the precise one.
inline Time just_past() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  if (now.tv_nsec == 0) return {now.tv_sec - 1, 999'999'999};
  return {now.tv_sec, static_cast<std::uint32_t>(now.tv_nsec - 1)};
}

/// How the time of a copy compares with one that it should have.
enum class TimeMatch {
  exact,
  rounded,          ///< It is as near as its file system can keep.
  perhaps_rounded,  ///< It would be, if its file system is coarser than it has shown.
  different,
};

struct RemotePlace;

/// Tells a file from every other, under any of its names. It says nothing of which version that holds.
struct Identity {
  std::uint64_t device = 0;  ///< Or the id of a remote file system.
  FileId id{};

  friend auto operator<=>(const Identity&, const Identity&) = default;
};

/// Of a local one, `extended_attributes` is known only under -a, and is 1 if it may have any that are copied.
struct Item : Entry {
  enum class Nature {
    ordinary,
    special,  ///< A pipe, a device or a socket. Its kind is `file`.
    standard_input,
  };

  [[nodiscard]] Identity identity() const { return {device, id}; }
  [[nodiscard]] bool has_other_names() const { return kind != Kind::directory && links > 1; }

  Nature nature = Nature::ordinary;
  bool followed = false;  ///< The name may be that of a link to it.
  std::uint64_t device = 0;
  bool is_remote = false;
  Time status_changed;                       ///< Of a local file.
  Time seen;                                 ///< It was still as described after this time.
  std::shared_ptr<const RemotePlace> place;  ///< Where the path of a remote item has led, if find() gave it.
};

/// Hears of each further lot of a file's bytes. An error from it ends the transfer. Safe from any thread.
using Step = std::function<Result<void>(std::uint64_t)>;

/// A shorter file is not worth a second thread.
inline constexpr std::uint64_t least_bytes_in_parts = std::uint64_t{32} << 20U;

class Sink;

/// A file that is open for reading, by send() or else by next(). Both fail with Errc::changed if it changes.
class Source {
 public:
  virtual ~Source() = default;

  /// Describes the file that was opened, which may not be the one that was listed.
  [[nodiscard]] virtual const Item& item() const = 0;
  virtual Result<ExtendedAttributes> extended_attributes() = 0;
  virtual Result<void> send(Sink& sink, const Step& progress) = 0;
  /// For bytes that send() has given. Empty if they cannot be had again. It must not be called after this has ended.
  [[nodiscard]] virtual Reread rereader() = 0;

  // These are as Reader's, and only for ordinary files.

  virtual void select(std::uint64_t offset, std::uint64_t size) = 0;
  /// A local file gives data in pieces of up to `piece_bytes`.
  virtual Result<Reader::Piece> next(std::size_t piece_bytes) = 0;
  virtual Result<bool> holds(std::uint64_t offset, ConstBytes data) = 0;
};

/// A file that is being written. Without a commit nobody sees it, but it may wait for a later copy to take it over.
class Sink {
 public:
  virtual ~Sink() = default;

  /// Takes all of `source`.
  virtual Result<void> fill(Source& source, const Step& progress) { return source.send(*this, progress); }
  virtual Result<Bytes> room() = 0;
  virtual Result<void> advance(std::size_t bytes) = 0;
  virtual Result<void> write(ConstBytes data) = 0;
  virtual Result<void> skip(std::uint64_t bytes) = 0;
  // These two take the start of a long file with no holes, on several threads, and give how many bytes that was. 0 if
  // this sink cannot.
  virtual Result<std::uint64_t> write_from(std::uint64_t /*bytes*/, const Reread& /*source*/) { return 0; }
  virtual Result<std::uint64_t> write_parts_of(Reader& /*source*/, std::size_t /*threads*/, const Step& /*progress*/) {
    return 0;
  }
  /// After a success, the tally hears the outcome, now or later.
  virtual Result<void> commit() = 0;
  /// After a failure: nothing is to be left of it.
  virtual void discard() = 0;
};

/// Which new file takes over what an unfinished copy has left for its name.
enum class Resuming : std::uint8_t {
  none,
  remote,
  any,  ///< A local one is then left in its turn, if it is not finished. A remote one always is.
};

/// How to make a copy of something.
struct Making {
  Attributes source;
  bool preserve = false;      ///< Otherwise it is this user's, and has the access of what it replaces.
  const Item* old = nullptr;  ///< What has the name now.
  /// All that it is to have. Otherwise it has those of what it replaces.
  std::optional<ExtendedAttributes> extended{};
  Resuming resuming = Resuming::none;
  Reread reread{};
};

class Folder;
using FolderPtr = std::shared_ptr<Folder>;

/// One directory, whatever is renamed meanwhile. Safe from any thread, except for next_page().
/// A name that came from a listing is followed as a link only by find().
class Folder {
 public:
  virtual ~Folder() = default;

  /// The path of `name`, for a person.
  [[nodiscard]] virtual std::string shown(std::string_view name) const = 0;
  /// Waits for the directory to be made, if that is still to come.
  virtual Result<Identity> identity() = 0;
  /// Its own identity and those of the directories above it, as far as they can be seen.
  virtual Result<std::vector<Identity>> lineage() = 0;
  [[nodiscard]] virtual bool is_mount_point() const = 0;

  // Reading.

  /// Looks up a path. Use the item's name from then on.
  virtual Result<Item> find(const std::string& path, bool follow) = 0;
  /// Looks up paths of plain names, and follows no link on the way.
  virtual std::vector<Result<Item>> look_below(std::span<const std::string> paths) = 0;
  virtual std::vector<Result<Item>> look(std::span<const std::string> names) = 0;
  /// Brings `directory` up to date with what was opened.
  virtual Result<FolderPtr> enter(Item& directory) = 0;
  /// Leaves out the names in `except`. Empty at the end.
  virtual Result<std::vector<Result<Item>>> next_page(Contents contents, const NameSet* except) = 0;
  /// Makes next_page() begin again.
  virtual Result<void> rewind() = 0;
  /// Whether a name that goes in mid-listing can hide another, as it does where a listing counts positions.
  [[nodiscard]] virtual bool listing_may_shift() const = 0;
  /// Fails if its side has gone back in time, so that what its listings lack may yet be wanted.
  virtual Result<void> check_history() = 0;
  /// Whether reading it has no round trip to wait for.
  [[nodiscard]] virtual bool is_at_hand(const Item& file) const = 0;
  /// Takes the contents that came with `file`.
  virtual Result<std::unique_ptr<Source>> open(Item& file) = 0;
  /// Of what is in it, or of itself if the name is ".". This costs nothing if `item` says that there are none.
  virtual Result<ExtendedAttributes> extended_attributes(const Item& item) = 0;

  // Judging what is there.

  [[nodiscard]] virtual TimeMatch match_time(Time wanted, const Item& copy) const = 0;
  /// Whether `copy` has as much of `wanted` as this user can give it. The access time does not count.
  [[nodiscard]] virtual bool has_attributes(const Item& copy, const Attributes& wanted) const = 0;
  /// The same for `making.old`, and with the extended attributes.
  virtual Result<bool> has_all_attributes(const Making& making) = 0;
  /// Takes a name that exists for the source of that spelling. Fails if another spelling has taken the same file.
  virtual Result<void> claim(const std::string& name) = 0;
  /// Whether `name` is the copy of a source that is spelled otherwise, as it can be where case is ignored. Fails if
  /// that cannot be told.
  virtual Result<bool> is_alias(const std::string& name) = 0;

  // Writing.

  /// Whether each file that is written or kept here waits for a sync of its own.
  [[nodiscard]] virtual bool syncs_each_file() const = 0;
  /// For each name that a copy is to have. True if a file that is already on its way may be using that name, or may
  /// remove what has it. No later one will.
  [[nodiscard]] virtual bool keep_from_drafts(const std::string& name) = 0;
  virtual Result<std::unique_ptr<Sink>> create(const std::string& name, const Making& making) = 0;
  virtual Result<void> make_link(const std::string& name, const std::string& target, const Making& making) = 0;
  /// Gives `name`, which `old` may have now, to `file`, as look_below() of `top` describes it. `top` is on this side.
  /// False if that file can have no name here.
  virtual Result<bool> make_hard_link(const std::string& name, const Item* old, Folder& top, const Item& file) = 0;
  /// The directory gets its attributes by the time that the last pointer to it ends.
  virtual Result<FolderPtr> make_directory(const std::string& name, const Making& making) = 0;
  /// Leaves `copy` as it is, and makes it as durable as if it had been written now.
  virtual Result<void> keep(const Item& copy) = 0;
  /// As keep(), and gives `making.old`, under all its names, the attributes of a new copy.
  /// False if only a new copy can have them.
  virtual Result<bool> mend(const Making& making) = 0;
  /// Enters this very directory to change its names, even if its mode forbids that. It keeps its attributes.
  virtual Result<FolderPtr> reopen(const Item& directory) = 0;
  /// Fails with Errc::changed, now or later, if another file has taken the name. False if it was already gone.
  virtual Result<bool> remove(const Item& item) = 0;
  /// Comes after all the removals so far.
  virtual Result<void> rename(const std::string& from, const std::string& to) = 0;
  /// Has its names so far made durable when its side next finishes. Otherwise that waits until it has ended.
  virtual Result<void> sync_early() = 0;
};

}  // namespace pfs::cp
