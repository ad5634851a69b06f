// The rules that a link follows: credits, headers, and how requests are cut.
#include <catch2/catch.hpp>
#include <deque>
#include <random>

#include "ib/connect/datagram.hpp"
#include "ib/queues/credits.hpp"
#include "ib/queues/cutter.hpp"
#include "support/must.hpp"

namespace bmi::ib {
namespace {

/// One end of a link, with a count in place of its receive queue.
struct Side {
  explicit Side(unsigned floor) : credits(floor), posted(credits.promised()) {}

  void send_to(Side& peer, const Header& header) {
    REQUIRE(peer.posted > 0);
    --peer.posted;
    peer.inbox.push_back(header);
  }
  void receive(std::size_t count, unsigned loan) {
    for (; count > 0 && !inbox.empty(); --count, inbox.pop_front()) REQUIRE(credits.on_header(inbox.front()));
    credits.resize(loan);
    credits.grant(credits.wanted());
    posted = std::max<std::size_t>(posted + inbox.size(), credits.promised()) - inbox.size();
  }
  void settle(Side& peer) {
    receive(SIZE_MAX, max_window);
    if (credits.note_due()) send_to(peer, credits.stamp_note());
  }

  Credits credits;
  std::size_t posted;
  std::deque<Header> inbox;
};

void settle_both(Side& a, Side& b) {
  for (int round = 0; round < 3; ++round) {
    a.settle(b);
    b.settle(a);
  }
  REQUIRE((a.inbox.empty() && b.inbox.empty()));
}

std::optional<Frame> parse(const Header& header, std::size_t payload_bytes) {
  static std::array<std::byte, buffer_bytes + 1> bytes;
  std::memcpy(bytes.data(), &header, sizeof header);
  return parse_frame(std::span(bytes).first(sizeof header + payload_bytes));
}

std::vector<Cut> cuts_of(std::vector<Extent> local, std::vector<Extent> remote, CutLimits limits) {
  std::vector<Cut> cuts;
  cut_requests(local, remote, limits, [&](const Cut& cut) { cuts.push_back(cut); });
  return cuts;
}

using Place = std::pair<std::uint32_t, std::uint64_t>;

void add_places(std::vector<Place>& places, const Extent& extent) {
  for (std::uint32_t offset = 0; offset < extent.size; ++offset)
    places.emplace_back(extent.key, extent.address + offset);
}

std::vector<Extent> random_extents(std::uint32_t size, std::mt19937& random, std::vector<Place>& places) {
  std::vector<Extent> extents;
  for (std::uint64_t address = 0; size > 0; size -= extents.back().size, address += extents.back().size) {
    address += random() % 2;
    const auto draw = static_cast<std::uint32_t>(random());
    extents.push_back({address, std::min(size, 1 + draw % 20), draw / 20 % 4 / 3});
    add_places(places, extents.back());
  }
  return extents;
}

}  // namespace

TEST_CASE("credits never outrun the receives posted, never deadlock, and return to the floor") {
  std::mt19937 random(GENERATE(range(0U, 20U)));
  const std::array<unsigned, 2> floors{min_window, random() % 2 == 0 ? min_window : 8U};
  std::array<Side, 2> sides{Side(floors[0]), Side(floors[1])};
  sides[0].credits.start(floors[1]);
  sides[1].credits.start(floors[0]);
  for (int step = 0; step < 1500; ++step) {
    const std::size_t which = random() % 2;
    Side& side = sides[which];
    Side& peer = sides[1 - which];
    const auto action = random() % 40;
    if (action < 22 && side.credits.can_send()) side.send_to(peer, side.credits.stamp_frame());
    if (action >= 22 && action < 30) side.receive(1 + random() % 8, static_cast<unsigned>(random() % 70));
    if (action >= 30 && action < 38 && side.credits.note_due()) side.send_to(peer, side.credits.stamp_note());
    if (action == 38 && side.credits.can_rest()) side.send_to(peer, side.credits.stamp_rest());
    if (action == 37) side.credits.relax();
    if (action == 39) {
      settle_both(side, peer);
      REQUIRE((side.credits.can_send() && peer.credits.can_send()));
    }
  }
  for (int round = 0; round < 4; ++round) {
    settle_both(sides[0], sides[1]);
    Side& side = sides[round % 2 == 0 ? 0 : 1];
    side.credits.relax();
    if (side.credits.can_rest()) side.send_to(sides[round % 2 == 0 ? 1 : 0], side.credits.stamp_rest());
  }
  settle_both(sides[0], sides[1]);
  CHECK(sides[0].credits.loan() + sides[1].credits.loan() == 0);
  CHECK_FALSE((sides[0].credits.is_busy() || sides[1].credits.is_busy()));
}

TEST_CASE("a peer that oversteps its credits is found out") {
  Credits credits(min_window);
  CHECK(credits.on_header({}));
  CHECK_FALSE(Credits(credits).on_header({.flags = Header::resting, .returned = 1}));
  CHECK_FALSE(Credits(credits).on_header({.granted = max_window + 1}));
  CHECK(credits.on_header({}));
  CHECK_FALSE(credits.on_header({}));
}

TEST_CASE("only frames that an honest peer sends are parsed") {
  CHECK(parse({}, buffer_bytes - sizeof(Header))->payload.size() == buffer_bytes - sizeof(Header));
  CHECK(parse({.flags = Header::note, .granted = 1}, 0));
  CHECK(parse({.flags = Header::resting, .returned = 3}, 0));
  CHECK_FALSE(parse_frame({}));
  CHECK_FALSE(parse({}, 0));
  CHECK_FALSE(parse({}, buffer_bytes + 1 - sizeof(Header)));
  CHECK_FALSE(parse({.flags = 16}, 1));
  CHECK_FALSE(parse({.returned = 1}, 1));
  CHECK_FALSE(parse({.flags = Header::note}, 0));
  CHECK_FALSE(parse({.flags = Header::note, .granted = 1}, 1));
}

TEST_CASE("a hello is checked before it is believed") {
  const auto read = [](const Hello& hello, std::size_t size = sizeof(Hello)) {
    return parse_hello(std::as_bytes(std::span(&hello, 1)).first(size));
  };
  const Hello good{.credits = 8, .reads = 16, .mtu = 5};
  CHECK(test::must(read(good)).credits == 8);
  CHECK(test::error_of(read(good, sizeof good - 1)).code == Errc::protocol);
  CHECK_THAT(test::error_of(read({.version = 1}, 36)).message, Catch::Contains("version 1 of the ib method"));
  CHECK(test::error_of(read({.refusal = Refusal::resources})).code == Errc::no_resources);
  CHECK_THAT(test::error_of(read({.refusal = Refusal::wrong_port})).message, Catch::Contains("arp_ignore"));
  CHECK(test::error_of(read({.refusal = Refusal::secret})).code == Errc::authentication);
  CHECK(check_password({.password = {1, 2}}, {1, 2}));
  CHECK(test::error_of(check_password({.password = {1, 2}}, {1, 3})).code == Errc::authentication);
  CHECK_FALSE(read({.credits = 1, .reads = 1, .mtu = 1}));
  CHECK_FALSE(read({.credits = 65, .reads = 1, .mtu = 1}));
  CHECK_FALSE(read({.credits = 2, .reads = 0, .mtu = 1}));
  CHECK_FALSE(read({.credits = 2, .reads = 1, .mtu = 6}));
}

TEST_CASE("a datagram is whole, or else of another version and read no further than its head") {
  const auto read = [](const Datagram& datagram, std::size_t size) {
    return Datagram::parse(std::as_bytes(std::span(&datagram, 1)).first(size));
  };
  CHECK(read({.connection = 7, .queue_pair = 9}, sizeof(Datagram)).value().queue_pair == 9);
  CHECK_FALSE(read({}, sizeof(Datagram) - 1));
  CHECK_FALSE(read({.magic = {}}, sizeof(Datagram)));
  const Datagram newer = read({.version = 3, .connection = 7, .queue_pair = 9}, 20).value();
  CHECK((newer.version == 3 && newer.connection == 7 && newer.queue_pair == 0));
}

TEST_CASE("adjacent extents merge into one request") {
  const auto cuts = cuts_of({{0, 10, 1}, {10, 20, 1}, {50, 30, 1}}, {{100, 45, 7}, {145, 15, 7}}, {2, 1000});
  REQUIRE(cuts.size() == 1);
  CHECK(cuts[0].local.size() == 2);
  CHECK(cuts[0].remote.size == 60);
}

TEST_CASE("cut requests pair every byte with its own, within the HCA's limits") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const CutLimits limits{1 + random() % max_scatter_entries, static_cast<std::uint32_t>(1 + random() % 100)};
    std::array<std::vector<Place>, 2> wanted;
    std::array<std::vector<Place>, 2> moved;
    for (const Cut& cut :
         cuts_of(random_extents(200, random, wanted[0]), random_extents(200, random, wanted[1]), limits)) {
      for (const Extent& extent : cut.local) add_places(moved[0], extent);
      add_places(moved[1], cut.remote);
      if (cut.local.size() > limits.entries || cut.remote.size > limits.bytes || moved[0].size() != moved[1].size()) {
        FAIL("a request is past a limit, or its two sides differ");
      }
    }
    REQUIRE((moved == wanted));
  }
}

}  // namespace bmi::ib
