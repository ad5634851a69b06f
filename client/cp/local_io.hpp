// Moving bytes from and to this host's descriptors.
#pragma once

#include <sys/stat.h>

#include <protocol/fail.hpp>

#include "folder.hpp"
#include "tally.hpp"

namespace pfs::cp {

/// What errno says of an attempt to `verb` something on this host.
[[nodiscard]] Error local_error(std::string_view verb, std::string_view shown);

/// Sends all that `file` holds from its current offset. A regular file's holes stay holes.
Result<void> send_descriptor(int file, const struct stat& status, std::string_view shown, Sink& sink,
                             const std::function<Result<void>(std::uint64_t)>& progress);

/// Writes to a descriptor that it borrows, and holes as zeros.
class StreamSink : public Sink {
 public:
  StreamSink(int file, std::string shown, Tally& tally) : file_(file), shown_(std::move(shown)), tally_(tally) {}

  Result<Bytes> room() override;
  Result<void> advance(std::size_t bytes) override { return write(std::span(buffer_).first(bytes)); }
  Result<void> write(ConstBytes data) override;
  Result<void> skip(std::uint64_t bytes) override;
  Result<void> commit() override;

 protected:
  [[nodiscard]] const std::string& shown() const { return shown_; }

  std::uint64_t size = 0;

 private:
  int file_;
  std::string shown_;
  Tally& tally_;
  std::vector<std::byte> buffer_;
};

}  // namespace pfs::cp
