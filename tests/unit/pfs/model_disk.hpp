// A server's storage in memory, which knows what has been synced, and fails when it is told to.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <server/service.hpp>

namespace test {

/// All that a data folder holds, as a restart would find it.
struct Image {
  using Rows = std::map<std::string, std::string, std::less<>>;

  std::map<std::string, std::optional<std::string>> paths;  ///< A directory has no contents.
  Rows rows;

  friend bool operator==(const Image&, const Image&) = default;
};

/// Safe from any thread. It must outlive what backing() returns.
class ModelDisk {
 public:
  /// Called before each change and each sync, with no lock held. True makes it fail.
  using Fault = std::function<bool()>;

  explicit ModelDisk(const Image& image = {}, Fault fault = nullptr);

  [[nodiscard]] pfs::server::Backing backing();
  /// What survives a loss of power now. `lucky` is asked of each name and commit that may or may not have reached
  /// the disk. Contents that were not synced, or whose sync failed, read as zeros.
  [[nodiscard]] Image after_power_loss(const std::function<bool()>& lucky) const;

  std::atomic<bool> is_nearly_full = false;

 private:
  struct Node {
    bool is_directory = false;
    std::string cached;
    std::string durable;
    bool is_spoilt = false;  ///< As on Linux, a failed sync drops the dirty pages, and the next one succeeds.
  };
  using Names = std::map<std::string, std::shared_ptr<Node>>;
  class OpenFile;
  class Files;
  class Database;
  class Change;

  [[nodiscard]] pfs::Result<void> attempt() const;

  Fault fault_;
  mutable std::mutex mutex_;
  Names names_;
  Names durable_names_;
  Image::Rows rows_;
  std::optional<Image::Rows> doubtful_rows_;  ///< Of a commit that reported failure.
};

}  // namespace test
