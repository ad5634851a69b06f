#include "compare.hpp"

#include <base/fail.hpp>
#include <cstring>

namespace pfs::cp {
namespace {

Result<void> refill(Reader::Piece& piece, Source& source) {
  if (piece.size > 0) return {};
  const auto next = source.next();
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

}  // namespace

Result<bool> have_same_bytes(Source& one, Source& other, const Step& progress) {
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
