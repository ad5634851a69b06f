// Writing and reading files. Each of these belongs to one thread at a time, and ends before its Client.
// In a forked child a Reader works on. A Writer or a Batch stays the parent's, and fails there at once.
#pragma once

#include <bmi/types.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <pfs/directory.hpp>
#include <pfs/result.hpp>

namespace pfs {

/// Hears of each further lot of a file's bytes, holes included, on the thread that is writing or reading.
using Progress = std::function<void(std::uint64_t bytes)>;

/// Fills all of `room` with the file's bytes at `offset`, which the writer has been given before.
using Reread = std::function<Result<void>(std::uint64_t offset, bmi::Bytes room)>;

/// What becomes of a large file whose writer ends, or dies, without a commit.
enum class Unfinished : std::uint8_t {
  remove,
  keep,    ///< What has been stored of it waits a day, unless room is short or the name gets another large file.
  resume,  ///< As keep, and it takes over what was kept for its name. It still has to be given every byte, and sends
           ///< only those that hashes do not prove to be there.
};

struct WriteOptions {
  std::optional<Attributes> attributes{};  ///< None: mode 0644, this user, and now.
  IfTaken if_taken = IfTaken::replace;
  std::uint32_t strip_bytes = 0;  ///< 0: the configuration's.
  std::size_t servers = 0;        ///< How many to stripe over, at most. 0: all, up to 64.
  Progress progress{};
  std::vector<ExtendedAttribute> extended_attributes{};
  Unfinished unfinished = Unfinished::remove;
  /// For sending bytes again when a server fails. Without it, the writer keeps up to 64 MiB of them.
  Reread reread{};
  std::size_t copies =
      0;  ///< Of a file that is too large for the namespace. 0: the file system's, now and when that is raised.
};

/// A new file, which nobody sees until commit(). Its first error is final, and every later call repeats it.
class PFS_EXPORT Writer {
 public:
  struct State;
  explicit Writer(std::unique_ptr<State> state);
  Writer(Writer&& other) noexcept;
  Writer& operator=(Writer&& other) noexcept;
  /// Without a commit, removes what was written, unless WriteOptions::unfinished says otherwise.
  ~Writer();

  Result<void> write(bmi::ConstBytes data);
  /// Writing without a copy: fill the front of room(), which is never empty, and pass that count to advance().
  Result<bmi::Bytes> room();
  Result<void> advance(std::size_t bytes);
  /// Adds `bytes` that `source` gives, by their offset in this file. With many, it is called from several of the
  /// client's threads at once, in any order, and again for those that a server has failed.
  Result<void> write_from(std::uint64_t bytes, const Reread& source);
  /// Adds a hole, which reads as zeros and takes no space.
  Result<void> skip(std::uint64_t bytes);
  /// Makes every byte durable, then gives the file its name in one step. After Errc::unreachable or
  /// Errc::cancelled the name has the old file or the new one.
  Result<void> commit();
  /// Removes what was written and not committed, whatever WriteOptions::unfinished says.
  void discard();

 private:
  std::unique_ptr<State> state_;
};

/// One version of a file, which stays readable when its name is replaced or removed. If a File writes to it meanwhile,
/// or the keeper loses sight of this client for `timeout`, reads may fail with Errc::changed.
/// Every byte is checked against its checksum before it is handed out.
class PFS_EXPORT Reader {
 public:
  struct Piece {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;  ///< 0 at the end.
    bmi::ConstBytes data;    ///< Empty for a hole. It lasts until the next call.
  };

  struct State;
  explicit Reader(std::unique_ptr<State> state);
  Reader(Reader&& other) noexcept;
  Reader& operator=(Reader&& other) noexcept;
  ~Reader();

  [[nodiscard]] const Entry& entry() const;
  /// Chooses the bytes that next() streams, reading ahead on all their servers. At first, that is the whole file.
  void select(std::uint64_t offset, std::uint64_t size);
  Result<Piece> next();
  /// Takes what next() would give, on several threads if it is long. `use` is called for each part, from any of them.
  /// It gets a Reader with that part selected, to call next() on until the end. The first error ends all.
  Result<void> read_in_parts(const std::function<Result<void>(Reader& part)>& use);
  /// Selects and copies a range. The count is short only at the end of the file. Reads that follow one another
  /// move each byte once, and are read ahead.
  Result<std::size_t> read(std::uint64_t offset, bmi::Bytes room);
  /// Whether the file has exactly `data` at `offset`. Its servers send 256-bit hashes in place of long runs of bytes,
  /// so give it some MiB at a time.
  Result<bool> holds(std::uint64_t offset, bmi::ConstBytes data);
  /// Reading takes each byte from one copy. This has the servers that answer check all the others too, and gives the
  /// number of objects that are missing or wrong. The keeper hears of those, and has them made anew.
  Result<std::uint64_t> check_copies();

 private:
  std::unique_ptr<State> state_;
};

/// Changes to names that share requests and commits. They are made in the order given, a file's at its
/// commit(), and each succeeds or fails alone. Unlike the others here, a batch is safe from any thread.
class PFS_EXPORT Batch {
 public:
  enum class Action : std::uint8_t { make, remove, set_attributes, hard_link };
  struct Outcome {
    std::string path;
    Kind kind = Kind::file;  ///< Of what was made.
    std::uint64_t size = 0;
    std::optional<Error> error;
    Action action = Action::make;
  };
  /// Hears once of each change, when it is durable or has failed. It must not call the batch.
  using Listener = std::function<void(const Outcome&)>;

  struct State;
  explicit Batch(std::unique_ptr<State> state);
  Batch(Batch&& other) noexcept;
  Batch& operator=(Batch&& other) noexcept;
  /// Calls flush().
  ~Batch();

  /// If the writer's commit() succeeds, the file has joined the batch, and the listener hears the rest.
  Result<Writer> create(std::string_view path, WriteOptions options = {});
  void make_directory(std::string_view path, const Attributes& attributes, IfTaken if_taken = IfTaken::fail);
  void make_link(std::string_view path, std::string_view target, const Attributes& attributes,
                 IfTaken if_taken = IfTaken::fail);
  void remove(std::string_view path);

  // The same, in a directory that is known by its identity. A name may be a path below it.
  Result<Writer> create(const Directory& directory, std::string_view name, WriteOptions options = {});
  /// This batch can use the result at once. Any other call can once the listener has heard of it.
  Directory make_directory(const Directory& directory, std::string_view name, const Attributes& attributes,
                           IfTaken if_taken = IfTaken::fail);
  void make_link(const Directory& directory, std::string_view name, std::string_view target,
                 const Attributes& attributes, IfTaken if_taken = IfTaken::fail);
  /// With `only`, fails with Errc::changed if the source's name has another file by then. A name that has the same file
  /// already stays, unless `if_taken` is `fail`.
  void make_hard_link(const Directory& directory, std::string_view name, const Directory& source_directory,
                      std::string_view source_name, std::optional<FileId> only = std::nullopt,
                      IfTaken if_taken = IfTaken::fail);
  /// With `only`, fails with Errc::changed if the name has another file by then.
  void remove(const Directory& directory, std::string_view name, std::optional<FileId> only = std::nullopt);
  /// Fails with Errc::changed if the name has another file than `file` by then.
  void set_attributes(const Directory& directory, std::string_view name, FileId file, const Attributes& attributes);
  /// They take the place of all that it has. `only` is as for remove(). The name "." is `directory` itself.
  void set_extended_attributes(const Directory& directory, std::string_view name, std::optional<FileId> only,
                               std::vector<ExtendedAttribute> attributes);

  /// Returns once the listener has heard of every change so far.
  void flush();

 private:
  std::unique_ptr<State> state_;
};

}  // namespace pfs
