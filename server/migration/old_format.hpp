// What stored format 1 wrote: its identity, its entries and its lists of holes.
#pragma once

#include <protocol/extents.hpp>
#include <server/identity.hpp>
#include <server/metadata/store.hpp>

namespace pfs::server::format1 {

/// Nothing, unless `text` is sound and of format 1. It has no folder id.
[[nodiscard]] std::optional<Identity> parse_identity(const std::string& text);

/// Derived and not drawn, so that the keeper knows each server's without asking, and a folder that is restored from a
/// backup in format 1 gets the same again.
[[nodiscard]] protocol::FolderId folder_id_for(protocol::FileSystemId file_system, std::string_view server);

/// A hole is stored as its offset and its size.
inline constexpr std::size_t hole_bytes = 16;

/// A name's record. A file's stored bytes are its data with the holes cut out, and then the list of the holes.
struct Entry {
  Kind kind = Kind::file;
  FileId id{};
  std::uint64_t size = 0;
  Attributes attributes{};
  std::string link_target{};
  std::uint64_t stored_bytes = 0;
  std::uint32_t holes = 0;
  std::uint32_t checksum = 0;  ///< Of the stored bytes, if it has no servers.
  std::uint32_t strip_bytes = 0;
  std::vector<std::string> servers{};

  [[nodiscard]] std::uint64_t data_bytes() const { return stored_bytes - std::uint64_t{holes} * hole_bytes; }
  static auto fields(auto& m) {
    return std::tie(m.kind, m.id, m.size, m.attributes, m.link_target, m.stored_bytes, m.holes, m.checksum,
                    m.strip_bytes, m.servers);
  }
};

/// Nothing, if the row is damaged.
[[nodiscard]] std::optional<Entry> parse_entry(const Row& row);
/// The id that a damaged row seems to hold.
[[nodiscard]] FileId claimed_id(const Row& row);

/// How far a list of holes has been read. Table::migrations holds one for each file that awaits migration.
struct ListPosition {
  static constexpr bool is_extensible = true;
  std::uint32_t holes = 0;
  std::uint64_t offset = 0;  ///< In the file, of the end of the last of them.
  std::uint64_t source = 0;  ///< In the stored bytes, of the data that follows it.
  static auto fields(auto& m) { return std::tie(m.holes, m.offset, m.source); }
};

/// What a list of holes must agree with.
struct SparseFile {
  protocol::SegmentId segment{};
  std::uint64_t size = 0;
  std::uint64_t data_bytes = 0;
  std::uint32_t holes = 0;
};

/// Moves `position` over `list`, which holds the next holes, and gives the extents from where it was. They lead to all
/// the rest of the data, as if no further hole followed. Nothing, if the list does not fit the file.
[[nodiscard]] std::optional<protocol::Extents> extents_around(const SparseFile& file, bmi::ConstBytes list,
                                                              ListPosition& position);

}  // namespace pfs::server::format1
