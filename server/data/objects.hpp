// This server's share of every segment. An object grows in incoming/, and its seal moves it to
// objects/. Only this process knows what an unsealed object holds, so none outlives it.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <server/connection_id.hpp>
#include <server/data/disk.hpp>
#include <server/data/removals.hpp>
#include <server/data/unsealed.hpp>
#include <set>

namespace pfs::server {

/// Safe from any thread, provided that the writes and seals of one object start one at a time.
class Objects {
 public:
  static constexpr std::size_t max_unsealed_per_connection = 1024;

  using ObjectId = protocol::ObjectId;

  /// `run` is random.
  Objects(Disk& disk, std::uint64_t run) : disk_(disk), removals_(run) {}
  /// Makes the folders, and clears away what an earlier process left unsealed.
  Result<void> start();

  /// It may call `let_next_start`, if that is set, before it ends.
  Result<void> write(ConnectionId connection, const protocol::Write& request,
                     const std::function<void()>& let_next_start);
  /// Success means that the object is whole and durable. A repeat for the same bytes succeeds again.
  Result<void> seal(const protocol::Seal& request);
  /// Its slots lie at the front of `room` or, if that is padded, anywhere in it.
  Result<protocol::Read::Reply> read(const protocol::ObjectRange& range, Bytes room);
  Result<protocol::Hash> hash(const protocol::ObjectRange& range);
  Result<void> verify(const protocol::ObjectRange& range);
  /// Sealed or not. Success means that they stay away, through a loss of power and whatever write comes late.
  /// It goes on past one that it cannot remove, and lists that in `reply`.
  Result<void> discard(std::span<const ObjectId> ids, protocol::Discard::Reply& reply);
  [[nodiscard]] protocol::Permit permit();
  Result<protocol::Objects::Reply> list(protocol::Objects::Cursor cursor);
  void end_connection(ConnectionId connection);
  /// Tries again to remove a file that a late write has made after its object was discarded. No other discard will
  /// come.
  void remove_a_stray();

 private:
  static constexpr std::size_t folders = 256;
  struct RecentSeal {
    ObjectId id{};
    std::uint64_t digest = 0;
  };

  Result<std::shared_ptr<Unsealed>> find_or_create(ConnectionId connection, const protocol::Write& request);
  std::shared_ptr<Unsealed> take(ObjectId id);
  void disown(ConnectionId owner, ObjectId id);
  void forget_stray(ObjectId id);
  RecentSeal& recent_seal(ObjectId id);
  Result<void> check_repeat(File& sealed, const protocol::Seal& request);
  Result<void> check_blocks(const protocol::ObjectRange& range, const std::function<void(ConstBytes)>& use);
  Result<void> publish(Unsealed& object, const protocol::Seal& request);
  Result<std::unique_ptr<File>> open_sealed(ObjectId id, std::uint64_t data_bytes, Caching caching = Caching::usual);
  bool is_being_written(ObjectId id);
  bool note_read(const protocol::ObjectRange& range);

  Disk& disk_;
  std::array<std::atomic<bool>, folders> folder_is_durable_{};
  std::mutex mutex_;
  Removals removals_;
  std::map<ObjectId, std::shared_ptr<Unsealed>> unsealed_;
  std::map<ConnectionId, std::set<ObjectId>> by_owner_;
  std::set<ObjectId> strays_;
  std::array<RecentSeal, 1024> recent_seals_{};  ///< So that a repeat seldom has to read the object.
  /// A hash of each chunk that has lately been read past the page cache. They stand for 32 GiB.
  std::vector<std::atomic<std::uint32_t>> recent_reads_ = decltype(recent_reads_)(std::size_t{1} << 16U);
};

}  // namespace pfs::server
