// An extent maps bytes of a file to bytes of a segment. It is one piece, or a row of equal pieces at equal distances,
// which is what a writer of interleaved records makes. Two extents of a file share no byte, but their spans may mesh.
#pragma once

#include <optional>
#include <protocol/ids.hpp>
#include <span>
#include <vector>

namespace pfs::protocol {

/// The most that one splice brings. They bound the keeper's work for it.
inline constexpr std::size_t max_splice_extents = 4096;
inline constexpr std::uint32_t max_splice_pieces = 65536;

struct Extent {
  std::uint64_t offset = 0;  ///< In the file.
  std::uint64_t length = 0;  ///< Of each piece.
  SegmentId segment{};
  std::uint64_t source = 0;  ///< The offset in the segment.
  std::uint32_t count = 1;
  std::uint64_t stride = 0;         ///< From one piece's start to the next, in the file. 0 for a single piece.
  std::uint64_t source_stride = 0;  ///< The same, in the segment.

  [[nodiscard]] std::uint64_t end() const { return offset + (count - 1) * stride + length; }
  [[nodiscard]] std::uint64_t source_end() const { return source + (count - 1) * source_stride + length; }
  [[nodiscard]] std::uint64_t bytes() const { return count * length; }
  [[nodiscard]] Extent piece(std::uint32_t index) const {
    return {offset + index * stride, length, segment, source + index * source_stride};
  }
  /// The first piece that ends after `position`, or `count` if none does.
  [[nodiscard]] std::uint32_t first_piece_past(std::uint64_t position) const;

  friend bool operator==(const Extent&, const Extent&) = default;
  static auto fields(auto& m) {
    return std::tie(m.offset, m.length, m.segment, m.source, m.count, m.stride, m.source_stride);
  }
};

using Extents = std::vector<Extent>;

/// Whether its pieces are apart and in order, and lie within the largest file and within `segment_bytes`. Nothing
/// else here may be given an extent that fails this.
[[nodiscard]] bool is_well_formed(const Extent& extent, std::uint64_t segment_bytes = max_file_bytes);

[[nodiscard]] std::uint64_t bytes_in(std::span<const Extent> extents);

/// Makes `next` part of `extent`, if it is a single piece that continues it.
bool extend(Extent& extent, const Extent& next);

/// Appends the part of `extent` from `first` up to `end`: three extents at most.
void clip(const Extent& extent, std::uint64_t first, std::uint64_t end, Extents& parts);

[[nodiscard]] bool overlap(const Extent& one, const Extent& other);

/// Appends what `cover` leaves of `extent`. The cost follows the pieces of `cover` within the span of `extent`.
void subtract(const Extent& extent, const Extent& cover, Extents& parts);

/// What `covers`, which share no byte, leave of `extent`.
[[nodiscard]] Extents uncovered(const Extent& extent, std::span<const Extent> covers);

/// Gives the pieces of some extents that share no byte, in the file's order.
class PieceCursor {
 public:
  PieceCursor() = default;
  /// Starts at `position`, which may cut the first piece.
  PieceCursor(std::span<const Extent> extents, std::uint64_t position);

  std::optional<Extent> next();

 private:
  Extents heap_;  ///< What is left of each extent.
};

}  // namespace pfs::protocol
