// The arithmetic of extents, beside a model that lists every byte.
#include <catch2/catch.hpp>
#include <protocol/extents.hpp>
#include <random>

using namespace pfs::protocol;

namespace {

/// Draws extents within a short stretch, which lies at the start of a file or ends where the largest file does.
struct Stretch {
  static constexpr std::uint64_t size = 256;
  static constexpr int rounds = 1500;
  /// For each byte, its segment and its source in one number. 0 is a hole.
  using Layout = std::array<std::uint64_t, size>;

  std::uint64_t below(std::uint64_t bound) { return random() % bound; }

  Extent draw() {
    Extent extent{0, 1 + below(8), SegmentId{1 + below(2)}, below(50)};
    if (below(4) > 0) {
      extent.count = static_cast<std::uint32_t>(2 + below(9));
      extent.stride = below(2) == 0 ? 12 : extent.length + below(12);  // Equal strides have a path of their own.
      extent.source_stride = extent.length + below(3);
    } else {
      extent.length += below(100);
    }
    extent.offset = start + below(size - extent.end() + 1);
    return extent;
  }

  /// Fails unless they are well formed and share no byte.
  [[nodiscard]] Layout lay_out(const Extents& extents) const {
    Layout layout{};
    for (const Extent& extent : extents) {
      if (!is_well_formed(extent)) FAIL("an extent is malformed");
      for (std::uint64_t byte = 0; byte < extent.bytes(); ++byte) {
        const std::uint64_t piece = byte / extent.length;
        std::uint64_t& cell = layout.at(extent.offset - start + piece * extent.stride + byte % extent.length);
        if (cell != 0) FAIL("two extents share a byte");
        cell = static_cast<std::uint64_t>(extent.segment) * 1000 + extent.source + piece * extent.source_stride +
               byte % extent.length;
      }
    }
    return layout;
  }

  [[nodiscard]] Layout within(Layout layout, std::uint64_t first, std::uint64_t end) const {
    std::fill_n(layout.begin(), first - start, 0);
    std::fill_n(layout.rbegin(), start + size - end, 0);
    return layout;
  }

  std::uint64_t start = GENERATE(std::uint64_t{0}, pfs::max_file_bytes - size);
  std::mt19937_64 random{start};
};

}  // namespace

TEST_CASE_METHOD(Stretch, "clip gives the bytes of the range, in three extents at most") {
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(start, round);
    const Extent extent = draw();
    const std::uint64_t first = start + below(size + 1);
    const std::uint64_t end = round % 2 == 0 ? start + below(size + 1) : std::min(first + below(9), start + size);
    Extents parts;
    clip(extent, first, end, parts);
    REQUIRE((parts.size() <= 3 && lay_out(parts) == within(lay_out({extent}), first, end)));
  }
}

TEST_CASE_METHOD(Stretch, "overlap, subtract and uncovered agree with the bytes") {
  int meshed = 0;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(start, round);
    const Extent extent = draw();
    const Extent cover = draw();
    const Layout covered = lay_out({cover});
    Layout left = lay_out({extent});
    bool shares = false;
    for (std::size_t byte = 0; byte < size; ++byte) {
      if (covered[byte] != 0 && std::exchange(left[byte], 0) != 0) shares = true;
    }
    REQUIRE((overlap(extent, cover) == shares && overlap(cover, extent) == shares));
    if (!shares && extent.offset < cover.end() && cover.offset < extent.end()) ++meshed;

    Extents parts;
    subtract(extent, cover, parts);
    REQUIRE((lay_out(parts) == left));
    if (!shares) REQUIRE((parts == Extents{extent}));

    // What is left of a third extent, by two that share no byte.
    parts.push_back(cover);
    const Extent third = draw();
    Layout rest = lay_out({third});
    for (std::size_t byte = 0; byte < size; ++byte) {
      if (covered[byte] != 0 || left[byte] != 0) rest[byte] = 0;
    }
    REQUIRE((lay_out(uncovered(third, parts)) == rest));
  }
  CHECK(meshed > 20);
}

TEST_CASE_METHOD(Stretch, "extend takes the next piece of a row, and never changes where a byte lies") {
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(start, round);
    const Extent row = draw();
    if (row.count == 1) continue;
    Extent grown = row.piece(0);
    for (std::uint32_t index = 1; index + 1 < row.count; ++index) REQUIRE(extend(grown, row.piece(index)));

    // The last piece, or one that is slightly off.
    Extent next = row.piece(row.count - 1);
    const std::uint64_t flaw = below(5);
    if (flaw == 1) --next.offset;
    if (flaw == 2) ++next.source;
    if (flaw == 3 && next.length > 1) --next.length;
    if (flaw == 4) next.segment = SegmentId{3};
    const Extent before = grown;
    if (extend(grown, next)) {
      REQUIRE((lay_out({grown}) == lay_out({before, next})));
    } else {
      REQUIRE((flaw != 0 && grown == before));
    }
  }
}

TEST_CASE_METHOD(Stretch, "a cursor gives each byte of meshed extents once, in order") {
  for (int round = 0; round < rounds / 5; ++round) {
    CAPTURE(start, round);
    Extents extents;
    for (int count = 0; count < 6; ++count) {
      const Extent cover = draw();
      for (const Extent& old : std::exchange(extents, {})) subtract(old, cover, extents);
      extents.push_back(cover);
    }
    const std::uint64_t position = start + below(size + 1);
    Extents pieces;
    for (PieceCursor cursor(extents, position); const auto piece = cursor.next();) pieces.push_back(*piece);
    REQUIRE(std::ranges::count(pieces, 1U, &Extent::count) == std::ssize(pieces));
    REQUIRE(std::ranges::is_sorted(pieces, {}, &Extent::offset));
    REQUIRE((lay_out(pieces) == within(lay_out(extents), position, start + size)));
  }
}

TEST_CASE("a row stays a few extents when another row cuts each of its pieces, and has a longest length") {
  Extent row{0, 100, SegmentId{1}, 0, max_splice_pieces, 1000, 100};
  Extents parts;
  subtract(row, {40, 20, SegmentId{2}, 0, max_splice_pieces, 1000, 20}, parts);
  CHECK(bytes_in(parts) == std::uint64_t{80} * max_splice_pieces);
  CHECK(parts.size() <= 4);
  CHECK_FALSE(extend(row, row.piece(row.count)));
}
