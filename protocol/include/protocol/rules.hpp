// What names, paths and entries may be. Each side checks what the other sends.
#pragma once

#include <pfs/entry.hpp>
#include <pfs/result.hpp>
#include <span>
#include <string_view>

namespace pfs::protocol {

inline constexpr std::size_t max_server_name_bytes = 63;
inline constexpr std::size_t max_servers = 4096;
inline constexpr std::size_t max_store_bytes = 1024;
/// Symbolic links in one path: as many as Linux follows.
inline constexpr int max_links_followed = 40;

/// Not empty, "." or "..", within the limit, and with no slash or NUL.
[[nodiscard]] bool is_name(std::string_view name);
/// Letters, digits, '.', '_' and '-'.
[[nodiscard]] bool is_server_name(std::string_view name);
/// "/", or names that each follow one slash, within the limits.
[[nodiscard]] bool is_path(std::string_view path);
[[nodiscard]] bool is_link_target(std::string_view target);
[[nodiscard]] bool is_strip_size(std::uint32_t bytes);
[[nodiscard]] bool is_attributes(const Attributes& attributes);
[[nodiscard]] Attributes with_changes(Attributes attributes, const AttributeChanges& changes);
/// What it counts for against max_extended_bytes.
[[nodiscard]] std::size_t cost_of(const ExtendedAttribute& attribute);
/// Says which limit they break, if any.
Result<void> check_extended_attributes(std::span<const ExtendedAttribute> attributes);

/// The path that a person means, in the form that is_path() accepts. ".." takes off the name before it.
Result<std::string> normalise(std::string_view path);
[[nodiscard]] std::string join(std::string_view directory, std::string_view name);
/// These two take what is_path() accepts. The root is its own parent, and its name is empty.
[[nodiscard]] std::string_view parent_of(std::string_view path);
[[nodiscard]] std::string_view name_of(std::string_view path);
/// Whether `path` is `directory` or lies below it.
[[nodiscard]] bool is_within(std::string_view path, std::string_view directory);

[[nodiscard]] Time time_now();

/// A libpq URI with no password in it or, for "lmdb", the empty string. The error does not repeat `text`.
Result<std::string> parse_store(std::string_view text);

}  // namespace pfs::protocol
