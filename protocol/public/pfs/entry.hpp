// What the file system knows of a name.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace pfs {

inline constexpr std::size_t max_name_bytes = 255;
inline constexpr std::size_t max_path_bytes = 16384;
inline constexpr std::size_t max_depth = 2048;
inline constexpr std::size_t max_link_bytes = 4095;
inline constexpr std::uint64_t max_file_bytes = (std::uint64_t{1} << 63U) - 1;
/// A file that stores no more than this lives in the namespace, and has no objects.
inline constexpr std::size_t max_inline_bytes = std::size_t{64} << 10U;
inline constexpr std::uint32_t min_strip_bytes = 512;
inline constexpr std::uint32_t max_strip_bytes = std::uint32_t{1} << 30U;
inline constexpr std::size_t max_stripe_servers = 256;
inline constexpr std::size_t max_holes = std::size_t{1} << 22U;

/// Names one version of one file, directory or link. It is never used again, and tells no time or order.
enum class FileId : std::uint64_t {};

enum class Kind : std::uint8_t { file, directory, link };

/// What to do when a name is taken. A directory and another kind never replace each other. Any kind replaces a
/// record that is damaged.
enum class IfTaken : std::uint8_t {
  fail,
  replace,    ///< A directory only takes the new attributes.
  keep_mode,  ///< A file keeps the old one's mode and owner. A directory stays as it is.
};

struct Time {
  std::int64_t seconds = 0;  ///< Since 1970, UTC.
  std::uint32_t nanoseconds = 0;

  friend auto operator<=>(const Time&, const Time&) = default;
};

/// These are kept and given back. The file system enforces none of them.
struct Attributes {
  std::uint32_t mode = 0;  ///< Permission bits, at most 07777.
  std::uint32_t user = 0;
  std::uint32_t group = 0;
  Time accessed;
  Time modified;
};

/// Strip N of a file's stored bytes is on servers[N % servers.size()].
struct Layout {
  std::uint32_t strip_bytes = 0;
  std::vector<std::string> servers;  ///< Empty for a file that lives in the namespace.
};

/// How a file is kept. Its stored bytes are its data with the holes cut out, then a list of the holes.
struct Storage {
  std::uint64_t bytes = 0;
  std::uint32_t holes = 0;
  std::uint32_t checksum = 0;  ///< CRC32C of the stored bytes, if they live in the namespace.
  Layout layout;
};

struct Entry {
  std::string name;
  Kind kind = Kind::file;
  FileId id{};
  std::uint64_t size = 0;
  Attributes attributes;
  std::string link_target;
  Storage storage;
  std::vector<std::byte> contents;  ///< The stored bytes of a file in the namespace, if they were asked for.
  bool known_damaged = false;       ///< A reader has found this version's data missing or wrong, and none since whole.
};

}  // namespace pfs
