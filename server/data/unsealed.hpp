// An object that is still being written: its file, and which of its blocks have come.
#pragma once

#include <map>
#include <mutex>
#include <server/connection_id.hpp>
#include <server/data/disk.hpp>

namespace pfs::server {

[[nodiscard]] Error upload_lost();

/// Its writes start one at a time, and may then overlap.
class Unsealed {
 public:
  Unsealed(ConnectionId writer, std::unique_ptr<File> file) : owner(writer), file_(std::move(file)) {}

  /// `digest` is the sum of the slots' terms. A repeat changes nothing.
  Result<void> write(const protocol::Write& request, std::uint64_t digest, const std::function<void()>& on_started);
  [[nodiscard]] bool is_being_written() const;
  /// Makes its contents durable, if they are what `request` describes. No write may be under way.
  Result<void> sync_whole(const protocol::Seal& request);

  ConnectionId owner;  ///< Guarded by whoever keeps the objects.

 private:
  using Runs = std::map<std::uint64_t, std::uint64_t>;  ///< Of blocks, from the first to the end.

  /// False if it has these blocks already.
  Result<bool> begin_write(const protocol::Write& request);

  std::unique_ptr<File> file_;
  mutable std::mutex mutex_;
  std::optional<Error> failure_;
  std::uint64_t next_block_ = 0;  ///< Every block before it is written.
  Runs runs_ahead_;               ///< So are these.
  Runs runs_under_way_;
  std::uint64_t blocks_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t digest_ = 0;
};

/// How many slots it has, of which the last may be short.
[[nodiscard]] inline std::uint64_t blocks_of(const protocol::Write& request) {
  return (request.slots.bytes.size() + protocol::slot_bytes - 1) / protocol::slot_bytes;
}

}  // namespace pfs::server
