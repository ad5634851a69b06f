#include <algorithm>
#include <random>

#include "conformance/harness.hpp"
#include "conformance/lists.hpp"
#include "conformance/sizes.hpp"
#include "unit/ib/remapping.hpp"

namespace conformance {

TEST_CASE("messages of every size around each threshold arrive intact") {
  Cluster cluster;
  const Ends ends = cluster.pair(GENERATE(false, true));
  for (const std::size_t threshold : thresholds) {
    for (const std::size_t size : {threshold - 1, threshold, threshold + 1}) {
      CAPTURE(size);
      cluster.exchange(ends, size);
    }
  }
  cluster.exchange(ends, 9 * mib + 5);
  CHECK(ends.from.node.warnings.empty());
  CHECK(ends.to.node.warnings.empty());
}

TEST_CASE("a message above 4 GiB arrives intact", "[.huge]") {
  // Each side repeats one buffer, so the last lap is what remains in the receiver's.
  Cluster cluster;
  cluster.patience = 6min;  // For an emulated adapter.
  const Ends ends = cluster.pair();
  constexpr std::size_t lap = 2 * mib;
  std::vector<bmi::ConstBytes> from(2048, cluster.pattern(lap, 1));
  std::vector<bmi::Bytes> into(2048, cluster.room(lap));
  from.emplace_back(cluster.pattern(lap, 2));
  into.emplace_back(cluster.room(lap));
  const OpId receive = must(ends.to.node->post_receive_list(ends.to.peer, Tag{1}, into));
  CHECK(cluster.finish(ends.from, must(ends.from.node->post_send_list(ends.from.peer, Tag{1}, from))) == 2049 * lap);
  CHECK(cluster.finish(ends.to, receive) == 2049 * lap);
  CHECK(test::holds(into.front(), 1));
  CHECK(test::holds(into.back(), 2));
}

TEST_CASE("messages meet receives by tag, in posting order, whichever comes first") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  const bool receives_first = GENERATE(false, true);
  constexpr std::array<std::size_t, 6> sizes{10, 200 * kib, 0, 5 * kib, 70 * kib, 1};
  std::vector<OpId> sends;
  std::vector<std::pair<OpId, Data*>> receives(2 * sizes.size());
  const auto post_receives = [&] {
    for (const std::size_t tag : {1U, 0U}) {
      for (std::size_t index = tag; index < receives.size(); index += 2) {
        Data& room = cluster.room(256 * kib);
        receives[index] = {to.receive(tag, room), &room};
      }
    }
  };
  if (receives_first) post_receives();
  sends.reserve(receives.size());
  for (std::size_t index = 0; index < receives.size(); ++index) {
    sends.push_back(from.send(index % 2, cluster.pattern(sizes[index / 2], index)));
  }
  cluster.exchange({from, to}, 1);
  if (!receives_first) post_receives();
  for (std::size_t index = 0; index < receives.size(); ++index) {
    REQUIRE(cluster.finish(to, receives[index].first) == sizes[index / 2]);
    CHECK(test::holds(std::span(*receives[index].second).first(sizes[index / 2]), index));
    cluster.finish(from, sends[index]);
  }
}

TEST_CASE("a send of 16 KiB completes before its receive is posted, and its buffer is free again") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  Data& sent = cluster.pattern(16 * kib, 1);
  cluster.finish(from, from.send(1, sent));
  test::fill(sent, 2);
  Data& got = cluster.room(16 * kib);
  cluster.finish(to, to.receive(1, got));
  CHECK(test::holds(got, 1));
}

TEST_CASE("a message longer than its receive fails it, writes nothing, and leaves the channel usable") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  const std::size_t size = GENERATE(std::size_t{100}, 300 * kib);
  Data& room = cluster.pattern(size, 7);
  const OpId receive = to.receive(1, std::span(room).first(size - 1));
  const OpId send = from.send(1, cluster.pattern(size, 1));
  CHECK(cluster.failure(to, receive) == Errc::truncated);
  if (size > 64 * kib) CHECK(cluster.failure(from, send) == Errc::truncated);
  CHECK(test::holds(room, 7));
  cluster.exchange({from, to}, size, 1);
}

TEST_CASE("unexpected messages arrive in order, from one peer id") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  constexpr std::array<std::size_t, 5> sizes{0, 1, bmi::max_unexpected_bytes, 3 * kib, 9};
  for (const std::size_t size : sizes) (void)from.tell(size, cluster.pattern(size, size));
  for (const std::size_t size : sizes) {
    const bmi::Arrival arrival = cluster.next_arrival(to.node);
    CHECK(arrival.peer == to.peer);
    CHECK(arrival.tag == Tag{size});
    CHECK(arrival.data.size() == size);
    CHECK(test::holds(arrival.data, size));
  }
}

TEST_CASE("unequal lists put every byte in place, and leave the bytes between untouched") {
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  std::mt19937 random(1);
  for (const auto& [size, sent_pieces, room_pieces] : list_shapes) {
    CAPTURE(size, sent_pieces, room_pieces);
    const Data message = test::pattern(size, size);
    const auto sources = scatter(cluster.room(0), size, sent_pieces, random);
    deal(message, sources);
    Data& got = cluster.room(0);
    Data expected;
    std::mt19937 same_cuts = random;
    const auto targets = scatter(got, size, room_pieces, random);
    deal(message, scatter(expected, size, room_pieces, same_cuts));

    const OpId receive = must(to.node->post_receive_list(to.peer, Tag{1}, targets));
    const OpId send = must(
        from.node->post_send_list(from.peer, Tag{1}, std::vector<bmi::ConstBytes>(sources.begin(), sources.end())));
    CHECK(cluster.finish(to, receive) == size);
    CHECK(cluster.finish(from, send) == size);
    CHECK((got == expected));
  }
}

TEST_CASE("pool buffers, registered memory and read-only memory all carry messages") {
  static const std::array<char, 200 * kib> read_only{'b', 'm', 'i'};
  const auto pooled = must(bmi::Buffer::allocate(read_only.size()));
  Data own(read_only.size());
  const auto registration = must(bmi::Registration::create(own));
  Cluster cluster;
  const auto [from, to] = cluster.pair(GENERATE(false, true));
  const OpId first = to.receive(1, pooled.bytes());
  cluster.finish(from, from.send(1, std::as_bytes(std::span(read_only))));
  cluster.finish(to, first);
  const OpId second = from.receive(2, own);
  cluster.finish(to, to.send(2, pooled.bytes()));
  cluster.finish(from, second);
  CHECK(std::ranges::equal(own, std::as_bytes(std::span(read_only))));
}

TEST_CASE("posts past a limit are refused at once") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  const Data& large = cluster.room(bmi::max_unexpected_bytes + 1);
  CHECK(test::error_of(from.node->post_unexpected(from.peer, Tag{1}, large)).code == Errc::limit);
  const std::vector<bmi::ConstBytes> long_list(bmi::max_list_buffers + 1);
  CHECK(test::error_of(from.node->post_send_list(from.peer, Tag{1}, long_list)).code == Errc::limit);
  CHECK(test::error_of(from.node->post_send(from.peer, Tag{~0ULL}, {})).code == Errc::invalid_argument);
  CHECK(test::error_of(from.node->post_send(PeerId{12345}, Tag{1}, {})).code == Errc::peer_lost);
  cluster.exchange({from, to}, 1, static_cast<std::uint64_t>(bmi::max_tag));
}

TEST_CASE("one buffer above 4 GiB arrives intact", "[.huge]") {
  // Every lap but the last shows the same pages.
  constexpr std::size_t lap = 2 * mib;
  constexpr std::size_t size = 2049 * lap;
  std::list<test::Mapping> mappings;
  const auto huge_buffer = [&] {
    const base::Descriptor file(memfd_create("lap", MFD_CLOEXEC));
    REQUIRE(ftruncate(file.get(), lap) == 0);
    const bmi::Bytes bytes = mappings.emplace_back(size, file.get()).bytes();
    for (std::size_t at = lap; at < size; at += lap)
      test::Mapping::map(&bytes[at], lap, at + lap < size ? file.get() : -1);
    return bytes;
  };
  const bmi::Bytes from = huge_buffer();
  const bmi::Bytes into = huge_buffer();
  test::fill(from.first(lap), 1);
  test::fill(from.last(lap), 2);
  Cluster cluster;
  cluster.patience = 6min;
  const Ends ends = cluster.pair();
  const OpId receive = ends.to.receive(1, into);
  CHECK(cluster.finish(ends.from, ends.from.send(1, from)) == size);
  CHECK(cluster.finish(ends.to, receive) == size);
  CHECK(test::holds(into.first(lap), 1));
  CHECK(test::holds(into.last(lap), 2));
}

}  // namespace conformance
