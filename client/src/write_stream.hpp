// Writes to one file, gathered into segments and spliced in in their order. The last few are sealed and committed while
// the next one fills.
#pragma once

#include <list>

#include "change.hpp"
#include "new_segment.hpp"

namespace pfs::client {

/// The most that a writer puts in one segment.
inline constexpr std::uint64_t max_segment_bytes = std::uint64_t{64} << 20U;

/// After an error, only the destructor may be called. Errors do not name the file.
class WriteStream {
 public:
  struct Options {
    protocol::Striping striping;
    /// Gives the file to splice into, which need not exist until this is first called.
    std::function<Result<FileId>()> file;
    Reread reread{};
    protocol::Splice::Mode mode = protocol::Splice::Mode::write;
    std::uint64_t copied_at = 0;
    bool is_for_draft = false;
    protocol::HeldId locker{};  ///< As an Edit's.
  };

  WriteStream(Connection& connection, Options options);
  WriteStream(const WriteStream&) = delete;
  WriteStream& operator=(const WriteStream&) = delete;

  Placer& placer() { return placer_; }
  /// Whether a segment has been ended, and so Options::file has been or will be called.
  [[nodiscard]] bool has_several_segments() const { return has_several_segments_; }

  /// How many splices the keeper has confirmed.
  [[nodiscard]] std::uint64_t splices() const { return splices_; }

  /// Fill its front, which is never empty, and pass the count to advance(), with their offset in the file.
  Result<Bytes> room(std::optional<std::size_t> wanted = std::nullopt);
  Result<void> advance(std::uint64_t offset, std::size_t bytes);
  Result<void> write(std::uint64_t offset, ConstBytes data);
  /// Returns once all is durable and part of the file, and gives the value of the last splice.
  Result<std::uint64_t> flush();

  /// In place of flush(), for a stream of one segment or none: `commit` makes its data part of a file. It is called
  /// again if it fails with Errc::upload_lost. The outer error is the stream's, and the inner that of `commit`.
  Result<Result<void>> finish_with(const std::function<Result<void>(protocol::NewData)>& commit);

 private:
  enum class Pace : bool { poll, wait };

  [[nodiscard]] std::uint64_t next_capacity() const;
  void end_segment();
  /// Takes one step towards the commit of the oldest segment that has ended. False if none was possible.
  Result<bool> step(Pace pace);
  Result<void> move_on();

  Connection& connection_;
  Options options_;
  Placer placer_;
  std::list<NewSegment> filling_;        ///< One at most.
  std::list<NewSegment> ended_;          ///< The oldest first.
  std::optional<PendingChange> splice_;  ///< Of the oldest.
  std::uint64_t last_value_ = 0;
  std::uint64_t splices_ = 0;
  bool has_several_segments_ = false;
};

}  // namespace pfs::client
