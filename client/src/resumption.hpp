// Writing a file over the draft that an earlier writer left. What the draft is proven to hold already is not sent.
#pragma once

#include "file_view.hpp"
#include "write_stream.hpp"

namespace pfs::client {

/// Takes the file's bytes and holes in order, from its start. Errors do not name the file.
class Resumption {
 public:
  /// Borrows `stream`, which splices into `draft`.
  Resumption(Connection& connection, FileId draft, std::uint64_t draft_bytes, WriteStream& stream);

  /// Whether the draft has nothing more to compare with. Further bytes then go straight to the stream.
  [[nodiscard]] bool is_over() const { return gathered_ == 0 && offset_ >= draft_bytes_; }

  /// How many edits it has made to the draft itself.
  [[nodiscard]] std::uint64_t edits() const { return edits_; }

  Bytes room() { return std::span(buffer_).subspan(gathered_); }
  Result<void> advance(std::size_t bytes);
  Result<void> skip(std::uint64_t bytes);
  /// Deals with what it has gathered.
  Result<void> settle();

 private:
  Result<void> edit_draft(protocol::Action action);
  Result<void> stop_comparing();

  Connection& connection_;
  FileId draft_;
  std::uint64_t draft_bytes_;
  WriteStream& stream_;
  FileView view_;
  std::vector<std::byte> buffer_;
  std::uint64_t offset_ = 0;  ///< Of the buffer's first byte.
  std::size_t gathered_ = 0;
  std::uint64_t edits_ = 0;
};

}  // namespace pfs::client
