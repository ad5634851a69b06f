// What names, paths and entries may be. Each side checks what the other sends.
#pragma once

#include <pfs/entry.hpp>
#include <pfs/result.hpp>
#include <string_view>

namespace pfs::protocol {

inline constexpr std::size_t max_server_name_bytes = 63;
inline constexpr std::size_t max_servers = 4096;
/// A hole is stored as its offset and its size.
inline constexpr std::size_t hole_bytes = 16;

/// Not empty, "." or "..", within the limit, and with no slash or NUL.
[[nodiscard]] bool is_name(std::string_view name);
/// Letters, digits, '.', '_' and '-'.
[[nodiscard]] bool is_server_name(std::string_view name);
/// "/", or names that each follow one slash, within the limits.
[[nodiscard]] bool is_path(std::string_view path);
[[nodiscard]] bool is_layout(const Layout& layout);
[[nodiscard]] bool is_attributes(const Attributes& attributes);
/// Whether the sizes, layout and link target fit the kind and each other. Ignores name and contents.
[[nodiscard]] bool is_consistent(const Entry& entry);

/// The path that a person means, in the form that is_path() accepts. ".." takes off the name before it.
Result<std::string> normalise(std::string_view path);
[[nodiscard]] std::string join(std::string_view directory, std::string_view name);
/// These two take what is_path() accepts. The root is its own parent, and its name is empty.
[[nodiscard]] std::string_view parent_of(std::string_view path);
[[nodiscard]] std::string_view name_of(std::string_view path);
/// Whether `path` is `directory` or lies below it.
[[nodiscard]] bool is_within(std::string_view path, std::string_view directory);

[[nodiscard]] Time time_now();

}  // namespace pfs::protocol
