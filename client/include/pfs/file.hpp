// A file that any number of clients read and write at once.
#pragma once

#include <bmi/types.hpp>
#include <chrono>
#include <memory>
#include <pfs/entry.hpp>
#include <pfs/result.hpp>

namespace pfs {

inline constexpr std::size_t max_append_bytes = std::size_t{64} << 20U;

enum class Create : std::uint8_t {
  no,
  if_missing,
  exclusive,  ///< Errc::exists if the name is taken.
};

struct OpenOptions {
  Create create = Create::no;
  bool truncate = false;
  /// For how long a read may go by what the keeper last said. 0: each read sees all that any client has synced.
  std::chrono::milliseconds cache_time{0};

  // For a file that is created, as in WriteOptions.
  std::optional<Attributes> attributes{};
  std::uint32_t strip_bytes = 0;
  std::size_t servers = 0;
};

/// Writes are gathered, and others see them at the latest after sync(). They take effect in the order given. Writes by
/// several clients to different bytes are all kept, however they interleave; where they overlap, the later commit wins.
///
/// It stays usable when its name is replaced or removed. It belongs to one thread at a time, ends before its Client,
/// and fails at once in a forked child. If a gathered write cannot be stored, that error is final and every later call
/// repeats it.
class PFS_EXPORT File {
 public:
  struct State;
  explicit File(std::unique_ptr<State> state);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  /// Syncs, with no way to say how that went.
  ~File();

  /// The count is short only at the end of the file. Every byte is checked against its checksum. Reads that follow one
  /// another are read ahead.
  Result<std::size_t> read(std::uint64_t offset, bmi::Bytes room);
  /// What lies between the end of the file and `offset` becomes a hole.
  Result<void> write(std::uint64_t offset, bmi::ConstBytes data);
  /// Returns once every write so far is durable.
  Result<void> sync();

  // These sync first, and are durable on return. After Errc::unreachable one is made wholly or not at all.

  /// Adds `data` in one piece, wherever the file then ends, and gives that offset.
  Result<std::uint64_t> append(bmi::ConstBytes data);
  /// Cuts the file, or grows it with a hole.
  Result<void> truncate(std::uint64_t size);
  /// The range reads as zeros and takes no space. The file's size stays.
  Result<void> punch_hole(std::uint64_t offset, std::uint64_t size);
  Result<void> set_attributes(const AttributeChanges& changes);
  /// How the file stands now. Its name is that which it was opened by.
  Result<Entry> stat();

 private:
  std::unique_ptr<State> state_;
};

}  // namespace pfs
