// Telling a local disk from a network file system, on which LMDB's memory map and locks are not safe.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pfs::protocol {

/// The type of the network file system that holds `path`, as `mount` names it: "nfs4", say. Empty for a local one.
/// A path that does not exist yet is judged by its nearest parent that does.
[[nodiscard]] std::optional<std::string> network_file_system(const std::string& path);

/// Whether a mount of this type keeps its data on other hosts, or may do so.
[[nodiscard]] bool is_network_type(std::string_view type);

}  // namespace pfs::protocol
