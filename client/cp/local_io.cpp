#include "local_io.hpp"

#include <poll.h>
#include <unistd.h>

namespace pfs::cp {
namespace {

using Step = std::function<Result<void>(std::uint64_t)>;

constexpr std::size_t stream_buffer_bytes = std::size_t{64} << 10U;

/// Waits in short spells, so that a run which is stopped meanwhile ends.
bool is_ready(int file, short event) {
  pollfd wanted{file, event, 0};
  return poll(&wanted, 1, 100) > 0;
}

/// Returns how many bytes it sent, which is less than `limit` only at the end of the file.
Result<std::uint64_t> send_run(int file, bool may_stall, std::uint64_t limit, std::string_view shown, Sink& sink,
                               const Step& progress) {
  std::uint64_t sent = 0;
  while (sent < limit) {
    while (may_stall && !is_ready(file, POLLIN)) TRY(progress(0));
    const auto room = sink.room();
    TRY(room);
    const ssize_t count = read(file, room->data(), std::min<std::uint64_t>(room->size(), limit - sent));
    if (count == 0) break;
    if (count < 0 && errno != EINTR && !(may_stall && errno == EAGAIN)) return local_error("read", shown);
    const auto got = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
    TRY(sink.advance(got));
    TRY(progress(got));
    sent += got;
  }
  return sent;
}

Result<void> send_sparse(int file, std::string_view shown, Sink& sink, const Step& progress) {
  for (off_t done = 0;;) {
    off_t start = lseek(file, done, SEEK_DATA);
    const bool is_last = start < 0 && errno == ENXIO;
    if (is_last) start = std::max(lseek(file, 0, SEEK_END), done);
    const off_t end = is_last || start < 0 ? start : lseek(file, start, SEEK_HOLE);
    if (end < 0 || lseek(file, start, SEEK_SET) < 0) return local_error("seek in", shown);
    TRY(sink.skip(static_cast<std::uint64_t>(start - done)));
    TRY(progress(static_cast<std::uint64_t>(start - done)));
    const auto sent = send_run(file, false, static_cast<std::uint64_t>(end - start), shown, sink, progress);
    TRY(sent);
    done = start + static_cast<off_t>(*sent);
    if (is_last || done < end) return {};
  }
}

}  // namespace

Error local_error(std::string_view verb, std::string_view shown) {
  const int cause = errno;
  return fail_errno(cause, "{}: cannot {} it on the local side", shown, verb);
}

Result<void> send_descriptor(int file, const struct stat& status, std::string_view shown, Sink& sink,
                             const Step& progress) {
  const bool is_regular = S_ISREG(status.st_mode);
  // Files of /proc and /sys have no blocks either, and some of them cannot tell where their data is.
  if (is_regular && status.st_blocks < status.st_size / 512 && lseek(file, 0, SEEK_CUR) == 0) {
    const off_t hole = lseek(file, 0, SEEK_HOLE);
    if (hole >= 0 && hole < status.st_size) return send_sparse(file, shown, sink, progress);
    if (hole > 0 && lseek(file, 0, SEEK_SET) != 0) return local_error("read", shown);
  }
  TRY(send_run(file, !is_regular, UINT64_MAX, shown, sink, progress));
  return {};
}

Result<Bytes> StreamSink::room() {
  buffer_.resize(stream_buffer_bytes);
  return Bytes(buffer_);
}

Result<void> StreamSink::write(ConstBytes data) {
  while (!data.empty()) {
    TRY(tally_.may_go_on());
    const ssize_t count = ::write(file_, data.data(), data.size());
    if (count >= 0) {
      data = data.subspan(static_cast<std::size_t>(count));
      size += static_cast<std::size_t>(count);
    } else if (errno == EAGAIN) {
      is_ready(file_, POLLOUT);
    } else if (errno != EINTR) {
      const Error error = local_error("write", shown_);
      TRY(tally_.may_go_on());  // SIGPIPE has stopped the run, and needs no message.
      return error;
    }
  }
  return {};
}

Result<void> StreamSink::skip(std::uint64_t bytes) {
  buffer_.assign(stream_buffer_bytes, std::byte{});
  for (std::uint64_t count = 0; bytes > 0; bytes -= count) {
    count = std::min<std::uint64_t>(bytes, buffer_.size());
    TRY(advance(count));
  }
  return {};
}

Result<void> StreamSink::commit() {
  // A pipe or a terminal cannot be synced, and says so with one of these.
  if (fsync(file_) != 0 && errno != EINVAL && errno != EROFS) return local_error("sync", shown_);
  tally_.count_file(size);
  return {};
}

}  // namespace pfs::cp
