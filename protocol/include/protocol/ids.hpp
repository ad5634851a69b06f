// The names that things have, on the wire and on a disk alike.
#pragma once

#include <compare>
#include <cstdint>
#include <pfs/entry.hpp>
#include <tuple>

namespace pfs::protocol {

inline constexpr FileId root_id{1};

/// Random, and made with the namespace.
enum class FileSystemId : std::uint64_t { none };

/// One client, for as long as its process lives. Random.
enum class SessionId : std::uint64_t { none };

/// Numbers a session's requests, from 1.
enum class Serial : std::uint64_t { none };

/// Bytes that were written together, and never change. Segments and files draw their ids from one counter.
enum class SegmentId : std::uint64_t { none };

/// A file, a segment or a holder of locks that a session keeps alive. The client draws the last at random.
enum class HeldId : std::uint64_t {};

[[nodiscard]] constexpr HeldId held_id(FileId file) { return static_cast<HeldId>(file); }
[[nodiscard]] constexpr HeldId held_id(SegmentId segment) { return static_cast<HeldId>(segment); }

/// One placement of one column of a segment. No two have the same generation, so a removal that comes late cannot
/// hit another.
struct ObjectId {
  SegmentId segment{};
  std::uint32_t generation = 0;

  friend auto operator<=>(const ObjectId&, const ObjectId&) = default;
  static auto fields(auto& m) { return std::tie(m.segment, m.generation); }
};

/// A server's leave to make new objects, which the keeper passes on with each placement. It tells the server whether
/// it still remembers all that it has removed since.
struct Permit {
  std::uint64_t run = 0;  ///< Random, for each start of the server.
  std::uint64_t removals = 0;

  static auto fields(auto& m) { return std::tie(m.run, m.removals); }
};

/// Tells a server's own folder from a blank one, and from an old copy. Its high 48 bits are random at first, and count
/// each later run that joins. The rest are drawn for each such run, so that two copies never go on as one.
enum class FolderId : std::uint64_t { none };

inline constexpr unsigned folder_tag_bits = 16;

[[nodiscard]] constexpr FolderId next_folder_id(FolderId id, std::uint16_t tag) {
  return FolderId{((static_cast<std::uint64_t>(id) >> folder_tag_bits) + 1) << folder_tag_bits | tag};
}

/// Whether `later` is the folder that had the id `earlier`, in that run or since.
[[nodiscard]] constexpr bool continues(FolderId later, FolderId earlier) {
  constexpr std::uint64_t max_runs = std::uint64_t{1} << 20U;
  const auto next = static_cast<std::uint64_t>(next_folder_id(earlier, 0));
  return later == earlier || static_cast<std::uint64_t>(later) - next < max_runs << folder_tag_bits;
}

/// One run of the keeper, from its start to its end. Random.
enum class Epoch : std::uint64_t { none };

/// A point in the namespace's history. A copy of the namespace that was made before that point lacks it for good,
/// since each start of the keeper begins a new epoch.
struct Position {
  Epoch epoch{};
  std::uint64_t commits = 0;  ///< In that epoch.

  friend bool operator==(const Position&, const Position&) = default;
  static auto fields(auto& m) { return std::tie(m.epoch, m.commits); }
};

}  // namespace pfs::protocol
