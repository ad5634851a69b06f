#include <algorithm>
#include <protocol/extents.hpp>

namespace pfs::protocol {
namespace {

/// A cut can leave a few rows of fragments that mesh, and each new fragment is tried on so many of the latest.
constexpr std::size_t open_rows = 4;

Extent pieces_of(const Extent& extent, std::uint32_t first, std::uint32_t end) {
  Extent row = extent.piece(first);
  if (end - first == 1) return row;
  row.count = end - first;
  row.stride = extent.stride;
  row.source_stride = extent.source_stride;
  return row;
}

Extent trimmed(Extent piece, std::uint64_t first, std::uint64_t end) {
  const std::uint64_t start = std::max(piece.offset, first);
  return {start, std::min(piece.end(), end) - start, piece.segment, piece.source + (start - piece.offset)};
}

bool has_byte_in(const Extent& extent, std::uint64_t first, std::uint64_t end) {
  const std::uint32_t index = extent.first_piece_past(first);
  return index < extent.count && extent.piece(index).offset < end;
}

bool starts_later(const Extent& one, const Extent& other) { return one.offset > other.offset; }

/// Appends what is left of an extent, from which pieces are cut in the file's order.
class Remainder {
 public:
  Remainder(const Extent& extent, Extents& parts)
      : extent_(extent), parts_(parts), first_part_(parts.size()), position_(extent.offset) {}

  /// False once the pieces have passed the extent.
  bool cut(const Extent& piece) {
    if (piece.offset >= extent_.end()) return false;
    if (!has_byte_in(extent_, piece.offset, piece.end())) return true;
    keep_up_to(piece.offset);
    position_ = piece.end();
    return true;
  }

  void finish() { keep_up_to(extent_.end()); }

 private:
  // What cuts leave at the start and at the end of a piece may be equally long by chance. Paired with one another,
  // they would take in no later fragment, so each waits for its like in another piece.
  [[nodiscard]] bool may_pair(const Extent& row, const Extent& fragment) const {
    if (row.count > 1 || extent_.count == 1 || (fragment.offset - row.offset) % extent_.stride == 0) return true;
    const auto is_inner = [&](const Extent& part) {
      const std::uint64_t phase = (part.offset - extent_.offset) % extent_.stride;
      return phase > 0 && phase + part.length < extent_.length;
    };
    return is_inner(row) && is_inner(fragment);
  }

  void keep_up_to(std::uint64_t end) {
    fragments_.clear();
    clip(extent_, position_, end, fragments_);
    for (const Extent& fragment : fragments_) {
      const auto open = std::span(parts_).last(std::min(open_rows, parts_.size() - first_part_));
      const bool has_joined =
          std::ranges::any_of(open, [&](Extent& row) { return may_pair(row, fragment) && extend(row, fragment); });
      if (!has_joined) parts_.push_back(fragment);
    }
  }

  Extent extent_;
  Extents& parts_;
  std::size_t first_part_;
  std::uint64_t position_;
  Extents fragments_;
};

}  // namespace

std::uint32_t Extent::first_piece_past(std::uint64_t position) const {
  if (position < offset + length) return 0;
  if (position >= end()) return count;
  return static_cast<std::uint32_t>((position - offset - length) / stride + 1);
}

bool is_well_formed(const Extent& extent, std::uint64_t segment_bytes) {
  const auto fits = [&](std::uint64_t start, std::uint64_t stride, std::uint64_t limit) {
    if (start > limit || extent.length > limit - start) return false;
    if (extent.count == 1) return stride == 0;
    return stride >= extent.length && stride <= (limit - start - extent.length) / (extent.count - 1);
  };
  return extent.length > 0 && extent.count > 0 && extent.count <= max_splice_pieces &&
         fits(extent.offset, extent.stride, max_file_bytes) && fits(extent.source, extent.source_stride, segment_bytes);
}

std::uint64_t bytes_in(std::span<const Extent> extents) {
  std::uint64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.bytes();
  return bytes;
}

bool extend(Extent& extent, const Extent& next) {
  const bool follows = next.count == 1 && next.segment == extent.segment && next.offset >= extent.end() &&
                       next.source >= extent.source_end();
  if (!follows) return false;
  if (extent.count == 1 && next.offset == extent.end() && next.source == extent.source_end()) {
    extent.length += next.length;
    return true;
  }
  if (next.length != extent.length || extent.count == max_splice_pieces) return false;
  if (extent.count == 1) {
    extent.stride = next.offset - extent.offset;
    extent.source_stride = next.source - extent.source;
  } else if (next != extent.piece(extent.count)) {
    return false;
  }
  ++extent.count;
  return true;
}

void clip(const Extent& extent, std::uint64_t first, std::uint64_t end, Extents& parts) {
  if (first >= end || !has_byte_in(extent, first, end)) return;
  std::uint32_t index = extent.first_piece_past(first);
  if (extent.piece(index).offset < first) {
    parts.push_back(trimmed(extent.piece(index), first, end));
    ++index;
  }
  const std::uint32_t whole_end = extent.first_piece_past(end);
  if (index < whole_end) parts.push_back(pieces_of(extent, index, whole_end));
  const bool has_tail = index <= whole_end && whole_end < extent.count && extent.piece(whole_end).offset < end;
  if (has_tail) parts.push_back(trimmed(extent.piece(whole_end), first, end));
}

bool overlap(const Extent& one, const Extent& other) {
  if (one.offset >= other.end() || other.offset >= one.end()) return false;
  if (one.count > 1 &&
      one.stride == other.stride) {  // Writers of interleaved records, whose pieces keep their distance.
    const auto& [earlier, later] = one.offset <= other.offset ? std::tie(one, other) : std::tie(other, one);
    const std::uint64_t phase = (later.offset - earlier.offset) % one.stride;
    if (phase >= earlier.length && later.length <= one.stride - phase) return false;
  }
  const auto& [few, many] = one.count <= other.count ? std::tie(one, other) : std::tie(other, one);
  for (std::uint32_t index = few.first_piece_past(many.offset); index < few.count; ++index) {
    const Extent piece = few.piece(index);
    if (piece.offset >= many.end()) break;
    if (has_byte_in(many, piece.offset, piece.end())) return true;
  }
  return false;
}

void subtract(const Extent& extent, const Extent& cover, Extents& parts) {
  Remainder remainder(extent, parts);
  for (std::uint32_t index = cover.first_piece_past(extent.offset); index < cover.count; ++index) {
    if (!remainder.cut(cover.piece(index))) break;
  }
  remainder.finish();
}

Extents uncovered(const Extent& extent, std::span<const Extent> covers) {
  Extents parts;
  Remainder remainder(extent, parts);
  PieceCursor cursor(covers, extent.offset);
  for (auto piece = cursor.next(); piece && remainder.cut(*piece);) piece = cursor.next();
  remainder.finish();
  return parts;
}

PieceCursor::PieceCursor(std::span<const Extent> extents, std::uint64_t position) {
  for (const Extent& extent : extents) clip(extent, position, max_file_bytes, heap_);
  std::ranges::make_heap(heap_, starts_later);
}

std::optional<Extent> PieceCursor::next() {
  if (heap_.empty()) return std::nullopt;
  std::ranges::pop_heap(heap_, starts_later);
  Extent& rest = heap_.back();
  const Extent piece = rest.piece(0);
  if (rest.count == 1) {
    heap_.pop_back();
  } else {
    rest = pieces_of(rest, 1, rest.count);
    std::ranges::push_heap(heap_, starts_later);
  }
  return piece;
}

}  // namespace pfs::protocol
