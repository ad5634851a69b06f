// The `identity` file, which says whose a data folder is.
#pragma once

#include <rpc/runtime.hpp>
#include <server/data/disk.hpp>

namespace pfs::server {

inline constexpr unsigned stored_format = 2;

using Identity = protocol::Hello::Reply;

[[nodiscard]] protocol::FolderId draw_folder_id(rpc::Runtime& runtime);

Result<std::string> read_identity_text(Disk& disk);
/// Nothing, unless `text` is sound and of the present format.
[[nodiscard]] std::optional<Identity> parse_identity(const std::string& text);
/// In one step, and durably.
Result<void> write_identity(Disk& disk, const Identity& identity);
[[nodiscard]] std::string with_checksum_line(const std::string& lines);

[[nodiscard]] Error identity_is_damaged(std::string_view folder);
[[nodiscard]] Error belongs_to_another(std::string_view folder, std::string_view owner, std::string_view claimant);

}  // namespace pfs::server
