// The keeper's maps of files, beside a model that holds every byte.
#include <random>

#include "caller.hpp"

using namespace test;

namespace {

/// One file. Its uploads are allocated and never written, since the keeper does not look.
struct MappedFile : Caller {
  std::uint64_t below(std::uint64_t bound) { return random() % bound; }

  /// Gives the extents their sources, and takes the bytes from `copied` if that is given. No byte of data is 0.
  NewData data_for(Extents extents, bool is_inline, const std::string& copied = {}) {
    std::string bytes;
    for (Extent& extent : extents) {
      bytes.append(below(2), 'x');
      extent.source = bytes.size();
      extent.source_stride = extent.count > 1 ? extent.length : 0;
      for (std::uint32_t index = 0; index < extent.count; ++index) {
        bytes += copied.empty() ? letters.substr(below(letters.size() - extent.length), extent.length)
                                : copied.substr(extent.piece(index).offset, extent.length);
      }
    }
    NewData data{.bytes = bytes.size(), .extents = std::move(extents)};
    if (is_inline && bytes.size() <= pfs::max_inline_bytes) {
      data.contents.assign(bytes_of(bytes).begin(), bytes_of(bytes).end());
    } else {
      data.upload = begin().segment;
    }
    uploads[data.upload] = std::move(bytes);
    return data;
  }

  void splice(Extents extents, bool is_inline = false, Splice::Mode mode = Splice::Mode::write) {
    const NewData data = data_for(std::move(extents), is_inline);
    REQUIRE(edit(edit_of(file, Splice{data, mode})) == Errc::ok);
    const std::size_t shift = mode == Splice::Mode::append ? model.size() : 0;
    for (const Extent& extent : data.extents) {
      model.resize(std::max<std::size_t>(model.size(), shift + extent.end()));
      paint(model, extent, uploads.at(data.upload), shift);
    }
  }

  static void paint(std::string& canvas, const Extent& extent, const std::string& source, std::size_t shift = 0) {
    for (std::uint32_t index = 0; index < extent.count; ++index) {
      const Extent piece = extent.piece(index);
      canvas.replace(shift + piece.offset, piece.length, source, piece.source, piece.length);
    }
  }

  void punch(std::size_t offset, std::size_t size) {
    REQUIRE(edit(edit_of(file, Punch{offset, size})) == Errc::ok);
    size = std::min(size, model.size() - std::min(offset, model.size()));
    if (size > 0) model.replace(offset, size, size, '\0');
  }

  void resize(std::size_t size) {
    REQUIRE(edit(edit_of(file, Resize{size})) == Errc::ok);
    model.resize(size);
  }

  Extents draw_extents(std::size_t count, std::uint64_t span) {
    Extents extents(count);
    for (Extent& extent : extents) {
      extent = {below(span), 1 + below(below(20) == 0 ? 2000 : 30)};
      if (below(4) > 0) continue;
      extent.count = static_cast<std::uint32_t>(2 + below(8));
      extent.stride = extent.length + below(100);
    }
    return extents;
  }

  /// Checks the bytes, and every count that the keeper keeps of them.
  Node verify() {
    std::string found(model.size(), '\0');
    std::map<SegmentId, std::int64_t> unexplained;  // Live bytes that no extent leads to.
    Map::Reply page;
    std::uint64_t bytes = 0;
    while (page.end < pfs::max_file_bytes) {
      page = must(ask(Map{file, page.end, pfs::max_file_bytes}));
      REQUIRE(page.outcome == Errc::ok);
      found.replace(0, page.contents.size(), text_of(page.contents));
      for (const Segment& segment : page.segments) {
        unexplained.emplace(segment.id, segment.live_bytes);
        if (uploads.contains(segment.id)) continue;
        uploads[segment.id] = text_of(must(ask(Peek{segment.id, 0, static_cast<std::uint32_t>(segment.bytes)})).bytes);
      }
      for (const Extent& extent : page.extents) {
        paint(found, extent, uploads.at(extent.segment));
        unexplained[extent.segment] -= static_cast<std::int64_t>(extent.bytes());
      }
      bytes += bytes_in(page.extents) + page.contents.size();
    }
    REQUIRE((found == model));
    REQUIRE(page.node.size == model.size());
    REQUIRE(page.node.extents == stored_extents());
    REQUIRE(page.node.stored_bytes == bytes);
    REQUIRE(bytes == bytes_in_ranges());
    REQUIRE(std::ranges::all_of(unexplained, [](const auto& each) { return each.second == 0; }));
    REQUIRE(rows(Table::segments) - rows(Table::owned) == std::ssize(unexplained));
    return page.node;
  }

  /// Replies may cut an extent in two, so these are counted in the records.
  std::uint64_t stored_extents() {
    namespace keeper = pfs::server;
    std::uint64_t count = 0;
    must(server->service->keeper()->access().names.transact(keeper::Store::Mode::read, [&](keeper::Round& round) {
      round.records.scan(Table::map_pages, "", "", [&](std::string_view /*key*/, const keeper::Record& record) {
        count += keeper::stored::parse<keeper::stored::MapPage>(record)->extents.size();
        return true;
      });
      return pfs::Result<void>();
    }));
    return count;
  }

  /// What the model stores.
  [[nodiscard]] Extents ranges() const {
    Extents all;
    for (std::size_t first = model.find_first_not_of('\0'); first != std::string::npos;) {
      const std::size_t end = std::min(model.find('\0', first), model.size());
      all.push_back({first, end - first});
      first = model.find_first_not_of('\0', end);
    }
    return all;
  }
  [[nodiscard]] std::uint64_t bytes_in_ranges() const { return bytes_in(ranges()); }

  void remove_and_check_nothing_is_left() {
    REQUIRE(edit(removal_of("/f")) == Errc::ok);
    must(ask(Renew{}));
    server->work();
    for (const Table table : {Table::map_pages, Table::segments, Table::owned, Table::orphans, Table::garbage}) {
      CHECK(rows(table) == 0);
    }
    CHECK(image().rows.begin()->first == "a");
  }

  static std::string draw_letters() {
    std::string text = seeded_text(100000, 1);
    std::ranges::replace(text, '\0', 'x');
    return text;
  }

  static inline const std::string letters = draw_letters();
  std::mt19937_64 random{1};
  FileId file{must(ask(Change{{edit_at("/f", Make{.striping = striping, .gives_id = true})}})).values.at(0)};
  std::string model;
  std::map<SegmentId, std::string> uploads;
};

}  // namespace

TEST_CASE_METHOD(MappedFile, "a map follows its model while its pages split and merge") {
  const std::uint64_t seed = GENERATE(range(0U, 4U));
  random.seed(seed);
  constexpr std::uint64_t span = 40000;
  std::ptrdiff_t most_pages = 0;
  for (int step = 0; step < 50; ++step) {
    CAPTURE(seed, step);
    switch (below(10)) {
      case 0: punch(below(span), below(span / 4)); break;
      case 1: resize(span / 2 + below(span)); break;
      case 2: splice(draw_extents(3, 100), below(2) == 0, Splice::Mode::append); break;
      case 3: splice({Extent{below(span), 1 + below(span / 4)}}); break;
      default: splice(draw_extents(1 + below(100), span), below(2) == 0);
    }
    verify();
    most_pages = std::max(most_pages, rows(Table::map_pages));
  }
  CHECK(most_pages > 8);
  if (seed % 2 == 0) {
    splice({Extent{0, model.size()}});
    CHECK(verify().extents == 1);
    CHECK(rows(Table::map_pages) == 1);
  }
  remove_and_check_nothing_is_left();
}

TEST_CASE_METHOD(MappedFile, "a small file passes between contents and a map, and keeps its bytes") {
  int with_contents = 0;
  int with_map = 0;
  for (int step = 0; step < 400; ++step) {
    CAPTURE(step);
    switch (below(12)) {
      case 0: punch(below(model.size() + 9), below(model.size() + 9)); break;
      case 1: resize(below(model.size() + 9)); break;
      case 2:
      case 3: resize(0); break;
      case 4: splice(draw_extents(2, model.size() + 1), true); break;
      case 5: splice({Extent{0, pfs::max_inline_bytes / 2}}, true, Splice::Mode::append); break;
      default: splice({Extent{below(model.size() + 1), 1 + below(500)}}, true);
    }
    const Node node = verify();
    if (node.stored_bytes > 0) ++(node.extents == 0 ? with_contents : with_map);
  }
  CHECK(std::min(with_contents, with_map) > 50);
  remove_and_check_nothing_is_left();
}

TEST_CASE_METHOD(MappedFile, "thousands of interleaved writers take an extent each") {
  const auto [writers, per_splice] = GENERATE(table<std::size_t, std::size_t>({{300, 1}, {4200, 2100}}));
  constexpr std::uint64_t record = 3;
  const std::uint32_t records = writers < 1000 ? 50 : 4;
  Extents rows_left;
  rows_left.reserve(writers);
  for (std::size_t writer = 0; writer < writers; ++writer) {
    rows_left.push_back({writer * record, record, {}, 0, records, writers * record});
  }
  std::ranges::shuffle(rows_left, random);
  for (std::span rest(rows_left); !rest.empty(); rest = rest.subspan(per_splice)) {
    splice({rest.begin(), rest.first(per_splice).end()});
  }
  const Node node = verify();
  CHECK(node.stored_bytes == node.size);
  CHECK(node.extents == writers);

  splice(draw_extents(20, model.size()));
  punch(model.size() / 3, model.size() / 3);
  verify();
  resize(model.size() / 5);
  verify();
  remove_and_check_nothing_is_left();
}

TEST_CASE_METHOD(MappedFile, "random writes that have paired by chance do not gather in one page") {
  constexpr std::uint64_t pairs = 1000;
  Extents extents;
  for (std::uint64_t index = 0; index < pairs; ++index) {
    extents.push_back({.offset = 2 * index, .length = 1, .count = 2, .stride = 2 * (pairs + index)});
  }
  splice(extents);
  verify();
  const Map::Reply first = must(ask(Map{file, 0, pfs::max_file_bytes}));
  CHECK(first.end < model.size());
  CHECK(std::cmp_greater_equal(rows(Table::map_pages), 2 * pairs / 72));
}

TEST_CASE_METHOD(MappedFile, "a cut through many segments leaves their freeing to the housekeeper") {
  constexpr std::uint64_t segments = 200;
  for (std::uint64_t index = 0; index < segments; ++index) splice({Extent{index * 10, 10}});
  resize(15);
  CHECK(rows(Table::garbage) == 0);
  server->work();
  CHECK(verify().extents == 2);
  remove_and_check_nothing_is_left();
}

TEST_CASE_METHOD(MappedFile, "a compaction's copy undoes nothing that was done since it was read") {
  std::map<Errc, int> outcomes;
  for (int round = 0; round < 40; ++round) {
    CAPTURE(round);
    splice(draw_extents(30, 5000));
    const Node read_at = verify();
    const NewData copy = data_for(ranges(), false, model);

    const std::uint64_t stored_before = bytes_in_ranges();
    if (round % 4 == 0) punch(below(5000), 500);
    const bool was_cut = bytes_in_ranges() < stored_before;
    if (round % 4 > 1) splice(draw_extents(10, 5000), round % 4 == 2);
    const Node before = verify();

    const Errc outcome = edit(edit_of(file, Splice{copy, Splice::Mode::move, read_at.map_version}));
    REQUIRE(outcome == (was_cut ? Errc::changed : Errc::ok));
    REQUIRE(verify().version == before.version);
    if (round % 4 == 1) REQUIRE(rows(Table::segments) - rows(Table::owned) == 1);
    ++outcomes[outcome];
  }
  CHECK(outcomes[Errc::changed] > 3);
  remove_and_check_nothing_is_left();
}
