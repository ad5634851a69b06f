// All that the server asks of its data folder. Paths are relative to it, and the server makes each
// one from a number, so nothing that a client sends becomes part of a path.
#pragma once

#include <functional>
#include <memory>
#include <protocol/server_messages.hpp>

namespace pfs::server {

using bmi::Bytes;
using bmi::ConstBytes;

/// Direct I/O moves whole pages of this size, which start at a multiple of it, both in memory and in the file.
inline constexpr std::size_t direct_page_bytes = 4096;

enum class Caching : std::uint8_t {
  usual,
  /// Past the page cache, on a disk where that is faster. A new file then takes no two writes to the same byte, and
  /// none after its sync. A read starts on a page, and may fill the rest of its last one.
  direct,
};

class File {
 public:
  virtual ~File() = default;

  virtual Result<void> write(std::uint64_t offset, ConstBytes data) = 0;
  /// As write(). A file that can take another write before this one has ended calls `on_started` once it can.
  virtual Result<void> write_overlapped(std::uint64_t offset, ConstBytes data,
                                        const std::function<void()>& /*on_started*/) {
    return write(offset, data);
  }
  /// Fills all of `room`, or fails.
  virtual Result<void> read(std::uint64_t offset, Bytes room) = 0;
  virtual Result<std::uint64_t> size() = 0;
  /// A hint that keeps the final sync short. It neither waits nor hides an error from sync().
  virtual void start_writeback() = 0;
  virtual Result<void> sync() = 0;
};

/// Safe from any thread. A name is durable once its directory is synced, and contents once their file is.
class Disk {
 public:
  virtual ~Disk() = default;

  /// Empties the file if it exists.
  Result<std::unique_ptr<File>> create(const std::string& path) { return create(path, Caching::usual); }
  Result<std::unique_ptr<File>> open(const std::string& path) { return open(path, Caching::usual); }
  virtual Result<std::unique_ptr<File>> create(const std::string& path, Caching caching) = 0;
  virtual Result<std::unique_ptr<File>> open(const std::string& path, Caching caching) = 0;
  virtual Result<void> rename(const std::string& from, const std::string& to) = 0;
  /// These two succeed if there is nothing to do.
  virtual Result<void> remove(const std::string& path) = 0;
  virtual Result<void> make_directory(const std::string& path) = 0;
  virtual Result<void> sync_directory(const std::string& path) = 0;
  /// A missing directory is empty.
  virtual Result<std::vector<std::string>> list(const std::string& path) = 0;
  virtual Result<protocol::Space::Reply> space() = 0;
};

struct DiskOptions {
  bool sync = true;       ///< Otherwise syncs do nothing.
  bool direct_io = true;  ///< Otherwise Caching::direct is as Caching::usual.
};

/// Makes `folder` if it is missing, and holds it against other servers.
Result<std::unique_ptr<Disk>> open_local_disk(const std::string& folder, DiskOptions options);

}  // namespace pfs::server
