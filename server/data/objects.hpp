// This server's share of every striped file. An object grows in incoming/, and its seal moves it to
// objects/. Only this process knows what an unsealed object holds, so none outlives it.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <server/data/disk.hpp>
#include <server/session.hpp>
#include <set>

namespace pfs::server {

/// Safe from any thread, provided that the writes and seals of one file come one at a time.
class Objects {
 public:
  static constexpr std::size_t max_unsealed_per_session = 256;

  explicit Objects(Disk& disk) : disk_(disk) {}
  /// Makes the folders, and clears away what an earlier process left unsealed.
  Result<void> start();

  Result<void> write(SessionId session, const protocol::Write& request);
  /// Success means that the object is whole and durable. A repeat for the same bytes succeeds again.
  Result<void> seal(const protocol::Seal& request);
  /// The slots, which it reads into the front of `room`.
  Result<ConstBytes> read(const protocol::Read& request, Bytes room);
  Result<void> discard_unsealed(FileId file);
  Result<void> discard_sealed(FileId file);
  Result<protocol::Objects::Reply> list(protocol::Objects::Cursor cursor);
  void end_session(SessionId session);

 private:
  static constexpr std::size_t folders = 256;
  struct Unsealed;
  struct RecentSeal {
    FileId file{};
    std::uint64_t digest = 0;
  };

  Result<std::shared_ptr<Unsealed>> find_or_create(SessionId session, const protocol::Write& request);
  std::shared_ptr<Unsealed> take(FileId file);
  void disown(SessionId owner, FileId file);
  RecentSeal& recent_seal(FileId file);
  Result<void> check_repeat(File& sealed, const protocol::Seal& request);
  Result<void> publish(Unsealed& object, const protocol::Seal& request);
  Result<std::unique_ptr<File>> open_sealed(FileId file, std::uint64_t data_bytes);

  Disk& disk_;
  std::array<std::atomic<bool>, folders> folder_is_durable_{};
  std::mutex mutex_;
  std::map<FileId, std::shared_ptr<Unsealed>> unsealed_;
  std::map<SessionId, std::set<FileId>> by_owner_;
  std::array<RecentSeal, 1024> recent_seals_{};  ///< So that a repeat seldom has to read the object.
};

}  // namespace pfs::server
