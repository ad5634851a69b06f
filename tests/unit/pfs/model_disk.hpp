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

  /// As if the server were killed: nothing that it does from now on has any effect. What it has done stays in the
  /// cache, where the next backing() finds it. The old one must be gone by then.
  void kill_server() { is_server_dead_ = true; }

  /// The namespace, as its last commit has left it.
  [[nodiscard]] Image::Rows rows() const;
  /// For when no server runs.
  void replace_rows(Image::Rows rows);
  /// Of every file, synced or not.
  [[nodiscard]] std::map<std::string, std::uint64_t> file_sizes() const;
  [[nodiscard]] std::uint64_t used_bytes() const;
  /// Empty if there is no such file.
  [[nodiscard]] std::string contents(const std::string& path) const;
  void flip_bit(const std::string& path, std::size_t offset);

  std::atomic<bool> is_nearly_full = false;
  /// Whether transactions of Store::Mode::write find no room.
  std::atomic<bool> is_store_full = false;
  /// For the contents of all files.
  std::atomic<std::uint64_t> capacity_bytes = std::uint64_t{1} << 40U;

  // Set these before backing().

  /// As many are reported free. 0: there is no limit, as on btrfs.
  std::uint64_t inodes = 0;
  /// Called just before Fault, with the path concerned. That of a commit is empty.
  std::function<void(std::string_view path)> before_step;
  /// True has a transaction's function run once in vain.
  std::function<bool()> repeats_transaction;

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

  /// The value of each key that has changed. None: it has no row.
  using Delta = std::map<std::string, std::optional<std::string>, std::less<>>;

  [[nodiscard]] pfs::Result<void> attempt(std::string_view path) const;
  /// Gives what would undo it.
  static Delta apply(Delta delta, Image::Rows& rows);

  Fault fault_;
  mutable std::mutex mutex_;
  Names names_;
  Names durable_names_;
  Image::Rows rows_;
  Delta undo_;      ///< Of the transaction that is open, which changes `rows_` in place.
  Delta doubtful_;  ///< Of a commit that reported failure.
  std::atomic<bool> is_server_dead_ = false;
};

}  // namespace test
