#include "local_io.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cstring>

namespace pfs::cp {
namespace {

constexpr std::size_t stream_buffer_bytes = std::size_t{64} << 10U;

Time time_of(const timespec& time) { return {time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)}; }

/// Waits in short spells, so that a run which is stopped meanwhile ends.
bool is_ready(int file, short event) {
  pollfd wanted{file, event, 0};
  return poll(&wanted, 1, 100) > 0;
}

/// Returns how many bytes it sent, which is less than `limit` only at the end of the file.
Result<std::uint64_t> send_run(int file, const struct stat& status, std::uint64_t limit, const ShownPath& shown,
                               Sink& sink, const Step& progress) {
  const bool may_stall = !S_ISREG(status.st_mode);
  std::uint64_t sent = 0;
  while (sent < limit) {
    while (may_stall && !is_ready(file, POLLIN)) TRY(progress(0));
    const auto room = sink.room();
    TRY(room);
    const std::size_t wanted = std::min<std::uint64_t>(room->size(), limit - sent);
    const ssize_t count = read(file, room->data(), wanted);
    if (count == 0) break;
    if (count < 0 && errno != EINTR && !(may_stall && errno == EAGAIN)) return local_error("read", shown);
    const auto got = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
    TRY(sink.advance(got));
    TRY(progress(got));
    sent += got;
    // A short read that ends at the file's size has met its end. That saves a small file one call in seven.
    if (!may_stall && got > 0 && got < wanted && std::cmp_equal(sent, status.st_size)) break;
  }
  return sent;
}

Result<void> send_sparse(int file, const struct stat& status, const ShownPath& shown, Sink& sink,
                         const Step& progress) {
  for (off_t done = 0;;) {
    off_t start = lseek(file, done, SEEK_DATA);
    const bool is_last = start < 0 && errno == ENXIO;
    if (is_last) start = std::max(lseek(file, 0, SEEK_END), done);
    const off_t end = is_last || start < 0 ? start : lseek(file, start, SEEK_HOLE);
    if (end < 0 || lseek(file, start, SEEK_SET) < 0) return local_error("seek in", shown);
    TRY(sink.skip(static_cast<std::uint64_t>(start - done)));
    TRY(progress(static_cast<std::uint64_t>(start - done)));
    const auto sent = send_run(file, status, static_cast<std::uint64_t>(end - start), shown, sink, progress);
    TRY(sent);
    done = start + static_cast<off_t>(*sent);
    if (is_last || done < end) return {};
  }
}

/// Leaves the file's offset after what the sink has taken.
Result<void> offer_in_parts(int file, std::uint64_t size, const ShownPath& shown, Sink& sink, const Step& progress) {
  std::atomic<std::uint64_t> read_bytes = 0;
  const auto taken = sink.write_from(size, [&](std::uint64_t offset, Bytes room) -> Result<void> {
    const auto is_whole = read_at(file, offset, room, shown);
    TRY(is_whole);
    if (!*is_whole) return changed_under_copy(shown);
    // Some are read twice when a server fails, and the progress must not pass the size.
    const std::uint64_t before = std::min(read_bytes.fetch_add(room.size()), size);
    return progress(std::min<std::uint64_t>(room.size(), size - before));
  });
  TRY(taken);
  return lseek(file, static_cast<off_t>(*taken), SEEK_SET) < 0 ? local_error("seek in", shown) : Result<void>();
}

}  // namespace

Result<bool> read_at(int file, std::uint64_t offset, Bytes room, const ShownPath& shown) {
  while (!room.empty()) {
    const ssize_t count = pread(file, room.data(), room.size(), static_cast<off_t>(offset));
    if (count < 0) return local_error("read", shown);
    if (count == 0) return false;
    offset += static_cast<std::size_t>(count);
    room = room.subspan(static_cast<std::size_t>(count));
  }
  return true;
}

Error changed_under_copy(const ShownPath& shown) {
  return fail(Errc::changed, "{}: it changed while it was being copied", shown.text());
}

Error local_error(std::string_view verb, const ShownPath& shown) {
  const int cause = errno;
  return fail_errno(cause, "{}: cannot {} it on the local side", shown.text(), verb);
}

bool is_refusal() {
  return errno == EPERM || errno == EACCES || errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL;
}

bool check_close(int file) {
  const int twin = fcntl(file, F_DUPFD_CLOEXEC, 0);
  return twin >= 0 && close(twin) == 0;
}

bool sync_file(int file) { return fsync(file) == 0 || errno == EINVAL || errno == EOPNOTSUPP || errno == ENOSYS; }

bool read_names(int directory, std::vector<std::string>& names) {
  names.clear();
  alignas(dirent64) std::array<char, 32768> records;
  while (names.empty()) {
    const ssize_t length = getdents64(directory, records.data(), records.size());
    if (length <= 0) return length == 0;
    for (std::size_t offset = 0; offset < static_cast<std::size_t>(length);) {
      decltype(dirent64::d_reclen) record_bytes = 0;
      std::memcpy(&record_bytes, &records[offset + offsetof(dirent64, d_reclen)], sizeof record_bytes);
      const std::string_view name = &records[offset + offsetof(dirent64, d_name)];
      if (name != "." && name != "..") names.emplace_back(name);
      offset += record_bytes;
    }
  }
  return true;
}

Attributes attributes_of(const struct stat& status) {
  return {status.st_mode & 07777U, status.st_uid, status.st_gid, time_of(status.st_atim), time_of(status.st_mtim)};
}

void describe(Item& item, const struct stat& status) {
  item.id = FileId{status.st_ino};
  item.device = status.st_dev;
  item.attributes = attributes_of(status);
  item.status_changed = time_of(status.st_ctim);
  item.size = S_ISREG(status.st_mode) ? static_cast<std::uint64_t>(status.st_size) : 0;
  item.links = static_cast<std::uint32_t>(std::clamp<nlink_t>(status.st_nlink, 1, UINT32_MAX));
  item.kind = Kind::file;
  item.nature = Item::Nature::ordinary;
  if (S_ISDIR(status.st_mode)) {
    item.kind = Kind::directory;
  } else if (S_ISLNK(status.st_mode)) {
    item.kind = Kind::link;
  } else if (!S_ISREG(status.st_mode)) {
    item.nature = Item::Nature::special;
  }
}

Result<void> send_descriptor(int file, const struct stat& status, const ShownPath& shown, Sink& sink,
                             const Step& progress) {
  const bool is_regular = S_ISREG(status.st_mode);
  // Files of /proc and /sys have no blocks either, and some of them cannot tell where their data is.
  if (is_regular && status.st_blocks < status.st_size / 512 && lseek(file, 0, SEEK_CUR) == 0) {
    const off_t hole = lseek(file, 0, SEEK_HOLE);
    if (hole >= 0 && hole < status.st_size) return send_sparse(file, status, shown, sink, progress);
    if (hole > 0 && lseek(file, 0, SEEK_SET) != 0) return local_error("read", shown);
  }
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (is_regular && size >= least_bytes_in_parts && lseek(file, 0, SEEK_CUR) == 0) {
    TRY(offer_in_parts(file, size, shown, sink, progress));
  }
  TRY(send_run(file, status, UINT64_MAX, shown, sink, progress));
  return {};
}

LocalPieces::LocalPieces(int file, const struct stat& status, ShownPath shown)
    : file_(file),
      size_(static_cast<std::uint64_t>(status.st_size)),
      is_sparse_(status.st_blocks < status.st_size / 512),
      shown_(std::move(shown)) {}

void LocalPieces::select(std::uint64_t offset, std::uint64_t size) {
  offset_ = offset;
  end_ = offset + std::min(size, max_file_bytes - offset);
}

// The end of the hole at the current offset, if there is one.
std::uint64_t LocalPieces::next_data() const {
  if (!is_sparse_ || offset_ >= size_) return offset_;
  const off_t data = lseek(file_, static_cast<off_t>(offset_), SEEK_DATA);
  if (data >= 0) return std::max(offset_, static_cast<std::uint64_t>(data));
  return errno == ENXIO ? size_ : offset_;
}

Result<Reader::Piece> LocalPieces::next(std::size_t piece_bytes) {
  const std::uint64_t start = offset_;
  offset_ = std::min(next_data(), end_);
  if (offset_ > start || offset_ == end_) return Reader::Piece{start, offset_ - start};
  buffer_.resize(std::min<std::uint64_t>(piece_bytes, size_ + 1));  // A file of /proc has more than its size says.
  const std::size_t wanted = std::min<std::uint64_t>(buffer_.size(), end_ - offset_);
  const ssize_t count = pread(file_, buffer_.data(), wanted, static_cast<off_t>(offset_));
  if (count < 0) return local_error("read", shown_);
  const ConstBytes data = std::span(buffer_).first(static_cast<std::size_t>(count));
  offset_ += data.size();
  return Reader::Piece{start, data.size(), data};
}

Result<Bytes> StreamSink::room() {
  buffer_.resize(stream_buffer_bytes);
  return Bytes(buffer_);
}

Result<void> StreamSink::write(ConstBytes data) {
  while (!data.empty()) {
    TRY(tally_.may_go_on());
    // A signal ends a write that waits only if that has moved some bytes.
    if (may_stall && !is_ready(file_, POLLOUT)) continue;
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
  if (!check_close(file_)) return local_error("write", shown_);
  tally_.count_file(size);
  return {};
}

}  // namespace pfs::cp
