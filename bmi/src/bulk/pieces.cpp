#include "bulk/pieces.hpp"

namespace bmi::core {
namespace {

std::size_t size_of(const method::LocalSegment& segment) { return segment.bytes.size(); }
std::size_t size_of(const method::RemoteSegment& segment) { return segment.size; }

method::LocalSegment part_of(const method::LocalSegment& segment, std::size_t offset, std::size_t size) {
  return {segment.bytes.subspan(offset, size), segment.region};
}

method::RemoteSegment part_of(const method::RemoteSegment& segment, std::size_t offset, std::size_t size) {
  return {segment.address + offset, segment.key, static_cast<std::uint32_t>(size)};
}

template <class Segments>
Segments slice_of(const Segments& segments, std::size_t offset, std::size_t size) {
  Segments parts;
  for (const auto& segment : segments) {
    const std::size_t skipped = std::min(offset, size_of(segment));
    const std::size_t taken = std::min(size, size_of(segment) - skipped);
    if (taken > 0) parts.push_back(part_of(segment, skipped, taken));
    offset -= skipped;
    size -= taken;
  }
  return parts;
}

void unpin_from(Link& link, Piece& piece, std::size_t first) {
  for (; piece.local.size() > first; piece.local.pop_back()) link.transport().unpin(piece.local.back().region);
}

}  // namespace

std::optional<WireSegments> pin_run(const Runtime& runtime, LinkPieces& pieces, Piece& piece, const Scatter::Run& run,
                                    method::Access access) {
  if (run.segments.empty()) return std::nullopt;
  Link& link = *pieces.link;
  const std::size_t before = piece.local.size();
  WireSegments told;
  for (const auto& segment : run.segments) {
    const auto region = link.transport().pin(segment.bytes, segment.buffer, access);
    if (!region) {
      const bool logged = std::exchange(pieces.copying_logged, true);
      if (!logged) {
        runtime.log(LogLevel::info, "copying through frames on {}, which is slower: {}", link.name(),
                    region.error().message);
      }
      unpin_from(link, piece, before);
      return std::nullopt;
    }
    piece.local.push_back({segment.bytes, region->id});
    told.push_back({region->address, region->key, static_cast<std::uint32_t>(segment.bytes.size())});
  }
  return told;
}

void unpin_all(Link& link, Piece& piece) { unpin_from(link, piece, 0); }

void try_detach(Link& link, Piece& piece, bool peer_has_key) {
  const auto revoke = [&](const method::LocalSegment& segment) { return link.transport().revoke(segment.region); };
  if ((peer_has_key || piece.requests > 0) && !std::ranges::all_of(piece.local, revoke)) return;
  unpin_all(link, piece);
  --piece.op->transfer.pieces;
  piece.op = nullptr;
}

bool parse_segments(ConstBytes bytes, std::size_t size, RemoteSegments& segments) {
  if (bytes.size() > wire::max_segments * sizeof(wire::Segment)) return false;
  for (wire::Segment segment; wire::take(bytes, segment); size -= segment.size) {
    if (segment.size == 0 || segment.size > size) return false;
    segments.push_back({segment.address, segment.key, segment.size});
  }
  return bytes.empty() && size == 0;
}

LocalSegments slice(const LocalSegments& segments, std::size_t offset, std::size_t size) {
  return slice_of(segments, offset, size);
}

RemoteSegments slice(const RemoteSegments& segments, std::size_t offset, std::size_t size) {
  return slice_of(segments, offset, size);
}

}  // namespace bmi::core
