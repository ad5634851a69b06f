#include "compare.hpp"

#include <base/fail.hpp>
#include <cstring>

namespace pfs::cp {
namespace {

Result<void> refill(Reader::Piece& piece, Source& source) {
  if (piece.size > 0) return {};
  const auto next = source.next(usual_piece_bytes);
  TRY(next);
  piece = *next;
  return {};
}

/// Takes `count` bytes off the front. Those of a hole come as an empty span.
ConstBytes take_front(Reader::Piece& piece, std::uint64_t count) {
  piece.size -= count;
  if (piece.data.empty()) return {};
  const ConstBytes front = piece.data.first(count);
  piece.data = piece.data.subspan(count);
  return front;
}

bool is_all_zeros(ConstBytes data) {
  return data.empty() || (data[0] == std::byte{} && std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0);
}

bool are_equal(ConstBytes one, ConstBytes other) {
  if (one.empty() || other.empty()) return is_all_zeros(one) && is_all_zeros(other);
  return std::memcmp(one.data(), other.data(), one.size()) == 0;
}

Result<bool> has_zeros_for(const Reader::Piece& hole, Source& source, const Step& progress) {
  source.select(hole.offset, hole.size);
  for (std::uint64_t left = hole.size; left > 0;) {
    const auto piece = source.next(usual_piece_bytes);
    TRY(piece);
    if (piece->size == 0 || !is_all_zeros(piece->data)) return false;
    TRY(progress(piece->size));
    left -= piece->size;
  }
  return true;
}

Result<bool> have_same_hashes(Source& local, Source& remote, const Step& progress) {
  while (true) {
    const auto piece = local.next(hashed_piece_bytes);
    TRY(piece);
    if (piece->size == 0) return piece->offset == remote.item().size;
    auto same =
        piece->data.empty() ? has_zeros_for(*piece, remote, progress) : remote.holds(piece->offset, piece->data);
    if (!same || !*same) return same;
    TRY(progress(piece->data.size()));
  }
}

}  // namespace

Result<bool> have_same_bytes(Source& one, Source& other, const Step& progress) {
  if (one.item().is_remote != other.item().is_remote) {
    return one.item().is_remote ? have_same_hashes(other, one, progress) : have_same_hashes(one, other, progress);
  }
  Reader::Piece ours;
  Reader::Piece theirs;
  while (true) {
    TRY(refill(ours, one));
    TRY(refill(theirs, other));
    const std::uint64_t count = std::min(ours.size, theirs.size);
    if (count == 0) return ours.size == theirs.size;
    if (!are_equal(take_front(ours, count), take_front(theirs, count))) return false;
    TRY(progress(count));
  }
}

}  // namespace pfs::cp
