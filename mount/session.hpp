// libfuse's session, and the mount that it has made.
#pragma once

#include <filesystem>

#include "mount.hpp"
#include "options.hpp"

namespace pfs::mount {

/// At its end it unmounts, unless its directory shows another mount by then.
class Session {
 public:
  /// Borrows `mount`, which is to be set before the first request is read.
  static Result<std::unique_ptr<Session>> create(const Config& config, MountOptions options,
                                                 std::optional<Mount>& mount);
  explicit Session(fuse_session* session) : session_(session) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// `directory` is canonical. Any call on it waits from now until the requests are served.
  Result<void> mount_on(const std::filesystem::path& directory);
  [[nodiscard]] fuse_session& get() const { return *session_; }

 private:
  fuse_session* session_;
  std::filesystem::path directory_;
  std::optional<dev_t> device_;  ///< Of its mount.
};

}  // namespace pfs::mount
