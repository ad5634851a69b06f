// What a copy asks of a directory, on either side.
#pragma once

#include <ctime>
#include <pfs/client.hpp>

namespace pfs::cp {

using bmi::Bytes;
using bmi::ConstBytes;

/// By the clock that stamps local files, which lags the precise one.
inline Time coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return {now.tv_sec, static_cast<std::uint32_t>(now.tv_nsec)};
}

struct Item : Entry {
  enum class Nature {
    ordinary,
    special,  ///< A pipe, a device or a socket. Its kind is `file`.
    standard_input,
  };

  Nature nature = Nature::ordinary;
  bool followed = false;     ///< The name may be that of a link to it.
  std::uint64_t device = 0;  ///< With `id`, tells it from every other file.
  Time written;              ///< When it came to be as it is, whatever time it was given.
};

/// A file that is being written. As pfs::Writer, it leaves nothing without a commit.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual Result<Bytes> room() = 0;
  virtual Result<void> advance(std::size_t bytes) = 0;
  virtual Result<void> write(ConstBytes data) = 0;
  virtual Result<void> skip(std::uint64_t bytes) = 0;
  /// After a success, the tally hears the outcome, now or later.
  virtual Result<void> commit() = 0;
};

/// How to make a copy of something.
struct Making {
  Attributes source;
  bool preserve = false;      ///< Otherwise it is this user's, of now, and has the mode of what it replaces.
  const Item* old = nullptr;  ///< What has the name now.
};

class Folder;
using FolderPtr = std::shared_ptr<Folder>;

/// Safe from any thread, except for next_page(). A name that came from a listing is never followed as a link.
class Folder {
 public:
  virtual ~Folder() = default;

  /// The path of `name`, for a person.
  [[nodiscard]] virtual std::string shown(std::string_view name) const = 0;
  /// A path for the directory `name` that no other spelling, and no other file system, changes.
  virtual Result<std::string> canonical(const std::string& name) = 0;

  /// Looks up a path that was typed. Use the item's name from then on.
  virtual Result<Item> find(const std::string& path, bool follow) = 0;
  virtual std::vector<Result<Item>> look(std::span<const std::string> names) = 0;
  virtual Result<FolderPtr> enter(const Item& directory) = 0;
  /// Empty at the end.
  virtual Result<std::vector<Result<Item>>> next_page(Contents contents) = 0;

  /// Whether send() has no round trip to wait for.
  [[nodiscard]] virtual bool is_at_hand(const Item& file) const = 0;
  /// An error from `progress` ends it.
  virtual Result<void> send(Item& file, Sink& sink, const std::function<Result<void>(std::uint64_t)>& progress) = 0;

  virtual Result<std::unique_ptr<Sink>> create(const std::string& name, const Making& making) = 0;
  virtual Result<void> make_link(const std::string& name, const std::string& target, const Making& making) = 0;
  /// The directory gets its attributes by the time that the last pointer to it ends.
  virtual Result<FolderPtr> make_directory(const std::string& name, const Making& making) = 0;
};

}  // namespace pfs::cp
