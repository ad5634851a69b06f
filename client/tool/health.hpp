// How the commands speak of the servers' health.
#pragma once

#include "command.hpp"

namespace pfs::tool {

/// The status of the file system that the command's one operand names, or else of the configuration's.
Result<Status> status_of(Command& command);
/// Of the same file system. None while its namespace cannot be read.
Result<std::optional<Redundancy>> redundancy_of(Command& command, const Status& status);
/// Fails the command for each server that is not up, unless it has been given up.
void report_troubles(Command& command, const Status& status);

[[nodiscard]] bool needs_attention(const ServerStatus& server);
/// One word, as tables, JSON and Prometheus have it.
[[nodiscard]] std::string_view state_name(ServerState state);
/// Enough for a table's first column.
[[nodiscard]] std::size_t name_columns(const Status& status);

void add_space(JsonObject& object, const Space& space);
/// As df(1) has it, so what the disk reserves for root counts for neither side.
[[nodiscard]] std::string share_used(const Space& space);
/// A sentence for each server that lacks the room or the inodes for new data, and one on unfinished copies.
[[nodiscard]] std::vector<std::string> notes_on_room(const Status& status);
/// "1 file", "2 files".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view one, std::string_view many);

}  // namespace pfs::tool
