// Moving bytes from and to this host's descriptors.
#pragma once

#include <sys/stat.h>

#include <protocol/fail.hpp>

#include "folder.hpp"
#include "shown_path.hpp"
#include "tally.hpp"

namespace pfs::cp {

/// What errno says of an attempt to `verb` something on this host.
[[nodiscard]] Error local_error(std::string_view verb, const ShownPath& shown);
/// Whether errno says that a file system has no such operation, or allows it to nobody.
[[nodiscard]] bool is_refusal();
/// Asks for the error that closing `file` would give, and leaves it open. Network file systems report lost writes so.
[[nodiscard]] bool check_close(int file);

/// As fsync, and true too if the file system has no such thing.
[[nodiscard]] bool sync_file(int file);
/// Replaces `names` by the next ones in `directory`, which are none at its end. After a failure, errno tells why.
[[nodiscard]] bool read_names(int directory, std::vector<std::string>& names);
/// A path to the file that a descriptor holds, for the calls that refuse one which was opened with O_PATH.
[[nodiscard]] inline std::string path_through_proc(int file) { return fmt::format("/proc/self/fd/{}", file); }

[[nodiscard]] inline Identity identity_of(const struct stat& status) { return {status.st_dev, FileId{status.st_ino}}; }
[[nodiscard]] Attributes attributes_of(const struct stat& status);
/// Fills in all that `status` tells. That leaves the name, a link's target, and how and when it was found.
void describe(Item& item, const struct stat& status);

/// False if the file ends before `room` is full.
Result<bool> read_at(int file, std::uint64_t offset, Bytes room, const ShownPath& shown);
[[nodiscard]] Error changed_under_copy(const ShownPath& shown);

/// Sends all that `file` holds from its current offset. A regular file's holes stay holes.
Result<void> send_descriptor(int file, const struct stat& status, const ShownPath& shown, Sink& sink,
                             const Step& progress);

/// Reads a regular file, which it borrows, as a Reader does. It moves the file's offset.
class LocalPieces {
 public:
  LocalPieces(int file, const struct stat& status, ShownPath shown);

  void select(std::uint64_t offset, std::uint64_t size);
  Result<Reader::Piece> next(std::size_t piece_bytes);

 private:
  [[nodiscard]] std::uint64_t next_data() const;

  int file_;
  std::uint64_t size_;
  bool is_sparse_;
  ShownPath shown_;
  std::uint64_t offset_ = 0;
  std::uint64_t end_ = max_file_bytes;
  std::vector<std::byte> buffer_;
};

/// Writes to a descriptor that it borrows, and holes as zeros.
class StreamSink : public Sink {
 public:
  StreamSink(int file, ShownPath shown, Tally& tally) : file_(file), shown_(std::move(shown)), tally_(tally) {}

  Result<Bytes> room() override;
  Result<void> advance(std::size_t bytes) override { return write(std::span(buffer_).first(bytes)); }
  Result<void> write(ConstBytes data) override;
  Result<void> skip(std::uint64_t bytes) override;
  Result<void> commit() override;
  void discard() override {}

 protected:
  [[nodiscard]] const ShownPath& shown() const { return shown_; }
  [[nodiscard]] Tally& tally() const { return tally_; }

  std::uint64_t size = 0;
  bool may_stall = true;  ///< As a pipe does whose reader has stopped.

 private:
  int file_;
  ShownPath shown_;
  Tally& tally_;
  std::vector<std::byte> buffer_;
};

}  // namespace pfs::cp
