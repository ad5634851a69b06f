#include "old_format.hpp"

#include <protocol/envelope.hpp>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>
#include <sstream>

namespace pfs::server::format1 {
namespace {

constexpr std::size_t entry_checksum_bytes = 4;

bool has_layout(const Entry& entry) {
  return protocol::is_strip_size(entry.strip_bytes) && !entry.servers.empty() &&
         entry.servers.size() <= max_stripe_servers && std::ranges::all_of(entry.servers, protocol::is_server_name);
}

bool is_consistent(const Entry& entry) {
  if (!protocol::is_attributes(entry.attributes)) return false;
  if (entry.kind != Kind::file) {
    const bool is_link = entry.kind == Kind::link && protocol::is_link_target(entry.link_target);
    const bool is_directory = entry.kind == Kind::directory && entry.link_target.empty();
    return (is_link || is_directory) && entry.stored_bytes == 0 && entry.servers.empty();
  }
  if (!entry.link_target.empty() || entry.size > max_file_bytes || entry.holes > max_holes) return false;
  if (entry.stored_bytes < std::uint64_t{entry.holes} * hole_bytes) return false;
  if (entry.holes == 0 ? entry.data_bytes() != entry.size : entry.data_bytes() >= entry.size) return false;
  return entry.stored_bytes <= max_inline_bytes ? entry.servers.empty() : has_layout(entry);
}

}  // namespace

std::optional<Identity> parse_identity(const std::string& text) {
  std::istringstream words(text);
  std::string skipped;
  Identity identity;
  std::uint64_t file_system = 0;
  words >> skipped >> skipped >> skipped >> identity.name >> skipped >> std::hex >> file_system >> skipped >>
      identity.keeps_namespace;
  identity.file_system = protocol::FileSystemId{file_system};
  const std::string lines = fmt::format("pfs-format 1\nserver {}\nfile-system {:016x}\nkeeps-namespace {:d}\n",
                                        identity.name, file_system, identity.keeps_namespace);
  return text == with_checksum_line(lines) ? std::optional(identity) : std::nullopt;
}

protocol::FolderId folder_id_for(protocol::FileSystemId file_system, std::string_view server) {
  const std::uint64_t seed = static_cast<std::uint64_t>(file_system) + protocol::crc32c(protocol::bytes_of(server));
  return protocol::FolderId{protocol::mix(seed) | 1U};
}

std::optional<Entry> parse_entry(const Row& row) {
  // Damage can claim any size, and reading that much would run off the file.
  if (row.value.size() < entry_checksum_bytes || row.value.size() > protocol::buffer_bytes) return std::nullopt;
  const bmi::ConstBytes value = protocol::bytes_of(row.value);
  const bmi::ConstBytes record = value.subspan(entry_checksum_bytes);
  const std::uint32_t checksum = protocol::crc32c(record, protocol::crc32c(protocol::bytes_of(row.key)));
  if (protocol::decode<std::uint32_t>(value.first(entry_checksum_bytes)) != checksum) return std::nullopt;
  auto entry = protocol::decode<Entry>(record);
  if (entry && !is_consistent(*entry)) entry.reset();
  return entry;
}

FileId claimed_id(const Row& row) {
  std::tuple<std::uint32_t, Kind, FileId> start;
  return protocol::Decoder(protocol::bytes_of(row.value)).get(start) ? std::get<FileId>(start) : FileId{};
}

std::optional<protocol::Extents> extents_around(const SparseFile& file, bmi::ConstBytes list, ListPosition& position) {
  protocol::Extents extents;
  for (protocol::Decoder decoder(list); !decoder.is_done();) {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    if (!decoder.get(offset) || !decoder.get(size)) return std::nullopt;
    if (offset < position.offset || offset >= file.size || size == 0 || size > file.size - offset) return std::nullopt;
    const protocol::Extent before{position.offset, offset - position.offset, file.segment, position.source};
    if (before.length > 0 && (extents.empty() || !protocol::extend(extents.back(), before))) extents.push_back(before);
    position = {position.holes + 1, offset + size, position.source + before.length};
  }
  if (position.source > file.data_bytes) return std::nullopt;
  const protocol::Extent rest{position.offset, file.data_bytes - position.source, file.segment, position.source};
  if (position.holes == file.holes ? rest.end() != file.size : rest.end() > file.size) return std::nullopt;
  if (rest.length > 0) extents.push_back(rest);
  return extents;
}

}  // namespace pfs::server::format1
