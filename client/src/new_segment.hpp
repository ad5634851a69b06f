// The bytes of one segment and where they belong in the file, until the keeper has spliced them in. It starts in one
// buffer, goes to servers if it outgrows the namespace, and goes to others if one of them fails.
#pragma once

#include "placer.hpp"

namespace pfs::client {

/// After an error, only the destructor may be called. Errors do not name the file.
class NewSegment {
 public:
  /// Borrows the first three. With no `reread`, it keeps its bytes.
  NewSegment(Connection& connection, Placer& placer, const Reread& reread, std::uint64_t capacity)
      : connection_(connection), placer_(placer), reread_(reread), capacity_(capacity) {}

  [[nodiscard]] bool is_full() const;
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }

  /// Unless it is full. Fill its front, and pass the count to advance(), with their offset in the file.
  /// A caller that knows how many bytes it has says so, and a few then take no large buffer.
  Result<Bytes> room(std::optional<std::size_t> wanted);
  Result<void> advance(std::uint64_t offset, std::size_t bytes);
  /// Waits until the writes that `earlier` has in flight fit in the window beside its own.
  void share_window_with(NewSegment& earlier);
  /// No bytes may follow.
  void close();
  /// Whether it is ready to be spliced in. It waits only if it has to start again elsewhere.
  Result<bool> poll();
  /// Returns once it is ready.
  Result<void> wait();

  [[nodiscard]] protocol::NewData describe() const;
  /// The keeper has forgotten the upload, so it goes again.
  Result<void> note_lost(const Error& error);
  void note_committed();

 private:
  void end_piece();
  Result<void> upload(std::optional<SegmentUpload::Failure> failure);
  Result<void> judge(const SegmentUpload::Failure& failure);
  Result<std::unique_ptr<SegmentUpload>> place();
  Result<void> copy_kept_to(SegmentUpload& fresh) const;
  Result<void> read_again_to(SegmentUpload& fresh) const;

  Connection& connection_;
  Placer& placer_;
  const Reread& reread_;
  std::uint64_t capacity_;
  std::uint64_t bytes_ = 0;
  protocol::Extents extents_;
  protocol::Extent piece_;  ///< The last, which may still grow. It is not in `extents_`.
  std::uint32_t pieces_ = 0;
  bool is_closed_ = false;
  // The bytes, until there is an upload. They lie in one of the other two.
  Bytes head_;
  protocol::Pool::Lease head_buffer_;
  std::vector<std::byte> small_head_;
  std::unique_ptr<SegmentUpload> upload_;
  unsigned losses_ = 0;
  unsigned failures_ = 0;
  std::vector<std::string> failed_servers_;
  std::vector<std::string> full_servers_;  ///< Once for each time.
  bool has_retried_full_ = false;
  std::optional<Error> lack_of_space_;
};

}  // namespace pfs::client
