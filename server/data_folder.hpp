// Whose a data folder is: the `identity` file.
#pragma once

#include <mutex>
#include <server/data/disk.hpp>

namespace pfs::server {

inline constexpr unsigned stored_format = 1;

using Identity = protocol::Hello::Reply;

/// Safe from any thread.
class DataFolder {
 public:
  /// `shown` is the folder's path, for messages.
  DataFolder(Disk& disk, std::string shown) : disk_(disk), shown_(std::move(shown)) {}

  /// Claims an unused folder for the server `name`. Refuses one of another server or format, and changes nothing.
  Result<void> claim(const std::string& name);
  /// Never waits for the disk.
  [[nodiscard]] Identity identity() const;
  /// Fails if the folder belongs to another file system than `file_system`.
  Result<void> admit(protocol::FileSystemId file_system) const;
  /// Makes the folder part of `file_system` for good, unless it is already part of one.
  Result<void> bind(protocol::FileSystemId file_system, bool keeps_namespace);

 private:
  Result<Identity> read();
  Result<void> write(const Identity& identity);

  Disk& disk_;
  std::string shown_;
  std::mutex binding_;
  mutable std::mutex mutex_;
  Identity identity_;
};

}  // namespace pfs::server
