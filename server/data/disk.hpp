// All that the server asks of its data folder. Paths are relative to it, and the server makes each
// one from a number, so nothing that a client sends becomes part of a path.
#pragma once

#include <memory>
#include <protocol/server_messages.hpp>

namespace pfs::server {

using bmi::Bytes;
using bmi::ConstBytes;

class File {
 public:
  virtual ~File() = default;

  virtual Result<void> write(std::uint64_t offset, ConstBytes data) = 0;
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
  virtual Result<std::unique_ptr<File>> create(const std::string& path) = 0;
  virtual Result<std::unique_ptr<File>> open(const std::string& path) = 0;
  virtual Result<void> rename(const std::string& from, const std::string& to) = 0;
  /// These two succeed if there is nothing to do.
  virtual Result<void> remove(const std::string& path) = 0;
  virtual Result<void> make_directory(const std::string& path) = 0;
  virtual Result<void> sync_directory(const std::string& path) = 0;
  /// A missing directory is empty.
  virtual Result<std::vector<std::string>> list(const std::string& path) = 0;
  virtual Result<protocol::Space::Reply> space() = 0;
};

/// Makes `folder` if it is missing, and holds it against other servers. Without `sync`, syncs do nothing.
Result<std::unique_ptr<Disk>> open_local_disk(const std::string& folder, bool sync);

}  // namespace pfs::server
