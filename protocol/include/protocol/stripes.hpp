// Where a file's bytes are: file offsets, less the holes, give stored offsets, and those are dealt
// out in strips to the columns of its layout.
#pragma once

#include <bmi/types.hpp>
#include <optional>
#include <pfs/entry.hpp>
#include <tuple>

namespace pfs::protocol {

class Stripes {
 public:
  struct Place {
    std::uint16_t column;
    std::uint64_t offset;         ///< In that column's object.
    std::uint64_t left_in_strip;  ///< Bytes from here on that are neighbours in the object too.
  };

  explicit Stripes(const Layout& layout) : strip_bytes_(layout.strip_bytes), columns_(layout.servers.size()) {}

  [[nodiscard]] Place place_of(std::uint64_t stored_offset) const;
  [[nodiscard]] std::uint64_t stored_offset(std::size_t column, std::uint64_t object_offset) const;
  /// How many of the first `stored_bytes` belong to `column`.
  [[nodiscard]] std::uint64_t share_of(std::size_t column, std::uint64_t stored_bytes) const;

 private:
  std::uint64_t strip_bytes_;
  std::uint64_t columns_;
};

/// The servers that hold an object of the file. A short one reaches only the first of its layout.
[[nodiscard]] std::span<const std::string> holders_of(const Storage& storage);

struct Hole {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  static auto fields(auto& m) { return std::tie(m.offset, m.size); }
};

class HoleMap {
 public:
  /// Bytes of a file that are all data or all hole.
  struct Run {
    std::uint64_t size;
    std::uint64_t stored_offset;  ///< For a hole, that of the data after it.
    bool is_hole;
  };

  explicit HoleMap(std::uint64_t file_bytes = 0) : file_bytes_(file_bytes) {}
  /// Nothing, unless `list` holds holes in order that leave `data_bytes` of `file_bytes`.
  static std::optional<HoleMap> parse(bmi::ConstBytes list, std::uint64_t file_bytes, std::uint64_t data_bytes);

  /// The longest run that starts at `offset`, which is at most the file's size.
  [[nodiscard]] Run run_at(std::uint64_t offset) const;
  [[nodiscard]] std::uint64_t file_offset(std::uint64_t stored_offset) const;

 private:
  struct Gap {
    std::uint64_t end;
    std::uint64_t data_before;
  };

  std::uint64_t file_bytes_;
  std::vector<Gap> gaps_;
};

}  // namespace pfs::protocol
