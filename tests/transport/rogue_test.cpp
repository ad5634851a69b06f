// Peers that stop halfway, lack the secret or break the protocol. A bystander must not notice.
#include "support/process.hpp"
#include "tcp/wire.hpp"
#include "transport/raw_peer.hpp"

namespace conformance {
namespace {

using bmi::wire::bytes_of;
using bmi::wire::FrameKind;
using bmi::wire::RecordKind;

/// What docs/limits.md allows one peer to make a context hold.
constexpr std::size_t peer_bound_bytes = 7 * mib;

struct Scene {
  explicit Scene(std::chrono::milliseconds timeout = 30s) {
    test::write_file(secret, "the secret");
    server =
        &cluster.add({.listen = "tcp://127.0.0.1:0", .secret_file = secret, .methods = {"tcp"}, .timeout = timeout});
    bystander.emplace(cluster.connect(cluster.add({.secret_file = secret, .methods = {"tcp"}}), *server));
    descriptors = open_descriptors();
  }

  /// The server lets go of all but the bystander, which is served as before.
  void check_unharmed() {
    cluster.run_until([&] {
      const bmi::Counters held = (*server)->counters();
      return held.peers == 1 && held.operations == 0 && held.buffered_bytes == 0 && open_descriptors() == descriptors;
    });
    cluster.exchange(*bystander, mib);
    CHECK(bystander->from.node->counters().rails.at(0).errors == 0);
  }

  test::Folder folder;
  std::string secret = folder / "secret";
  Cluster cluster;
  Node* server = nullptr;
  std::optional<Ends> bystander;
  std::size_t descriptors = 0;
};

/// Joins, and offers a message that the server receives into `room`. Returns the receive and the place asked for.
std::pair<OpId, bmi::wire::Segment> offer(Scene& scene, RawPeer& peer, Data& room) {
  peer.join();
  const std::uint64_t own_tag = peer.handshake.link_token() >> 1U;
  peer.send_record(RecordKind::unexpected, own_tag);
  bmi::Arrival arrival;
  do {
    arrival = scene.cluster.next_arrival(*scene.server);
  } while (arrival.departure || arrival.tag != Tag{own_tag});
  const OpId receive = End{*scene.server, arrival.peer}.receive(1, room);
  peer.send_record(RecordKind::offer, 1, bytes_of(bmi::wire::Offer{1, room.size()}));
  const Data ask = peer.next_frame_of(FrameKind::ask);
  bmi::wire::Segment segment{};
  bmi::ConstBytes rest = std::span(ask).subspan(sizeof(bmi::wire::Ask));
  if (!take(rest, segment)) FAIL("the ask names no memory");
  return {receive, segment};
}

void write_to(RawPeer& peer, const bmi::wire::Segment& place, bmi::ConstBytes data) {
  peer.send_bytes(bytes_of(bmi::tcp::UnitHeader::of(bmi::tcp::UnitKind::write, data.size())));
  peer.send_bytes(bytes_of(bmi::tcp::WriteTarget{place.key, place.address}));
  peer.send_bytes(data);
  peer.send_frame(bytes_of(bmi::wire::Part{FrameKind::written, 0, static_cast<std::uint32_t>(data.size())}));
}

TEST_CASE("a client cut off after any byte of its handshake, its offer or its data is freed") {
  Scene scene(2s);
  const Data data = test::pattern(1100, 1);
  std::optional<OpId> whole;
  for (std::size_t budget = 0; !whole; ++budget) {
    RawPeer peer(scene.cluster, *scene.server, scene.secret);
    peer.budget = budget;
    try {
      Data& room = scene.cluster.room(data.size());
      const auto [receive, place] = offer(scene, peer, room);
      write_to(peer, place, data);
      CHECK(scene.cluster.finish({*scene.server, {}}, receive) == data.size());
      CHECK(room == data);
      whole = receive;
    } catch (const RawPeer::Cut&) {
      if (budget % 50 == 0) scene.cluster.exchange(*scene.bystander, 100 * kib, budget);
    }
  }
  scene.check_unharmed();
  for (const auto& [op, completion] : scene.server->completions) {
    if (completion.size == data.size()) CHECK(op == *whole);
  }
}

TEST_CASE("a write outside the memory that was exposed touches nothing") {
  Scene scene(2s);
  {
    RawPeer peer(scene.cluster, *scene.server, scene.secret);
    Data& room = scene.cluster.room(2000);
    auto [receive, place] = offer(scene, peer, room);
    GENERATE(true, false) ? place.address += 1 : place.key += 1;
    write_to(peer, place, test::pattern(room.size(), 1));
    CHECK(scene.cluster.failure({*scene.server, {}}, receive) == Errc::peer_lost);
    CHECK(room == Data(room.size()));
  }
  scene.check_unharmed();
}

TEST_CASE("a write that outlasts its receive touches nothing afterwards") {
  Scene scene(2s);
  {
    RawPeer peer(scene.cluster, *scene.server, scene.secret);
    Data& room = scene.cluster.room(2000);
    const auto [receive, place] = offer(scene, peer, room);
    scene.server->paused = true;
    peer.send_frame(bytes_of(bmi::wire::Part{FrameKind::written, 0, 2000}));
    peer.send_bytes(bytes_of(bmi::tcp::UnitHeader::of(bmi::tcp::UnitKind::write, room.size())));
    peer.send_bytes(bytes_of(bmi::tcp::WriteTarget{place.key, place.address}));
    scene.server->paused = false;
    scene.cluster.await({*scene.server, {}}, receive);
    peer.send_bytes(test::pattern(room.size(), 1));
    peer.send_frame(bytes_of(bmi::wire::StreamHeader{FrameKind::goodbye}));
    peer.wait_for_close();
    CHECK(room == Data(room.size()));
  }
  scene.check_unharmed();
}

TEST_CASE("a message never takes the place of an earlier one that was lost with its sender") {
  Scene scene(2s);
  {
    RawPeer peer(scene.cluster, *scene.server, scene.secret);
    peer.join();
    peer.send_record(RecordKind::unexpected, 0);
    peer.send_record(RecordKind::offer, 1, bytes_of(bmi::wire::Offer{1, mib}));
    for (const std::uint64_t tag : {1U, 2U}) peer.send_record(RecordKind::eager, tag, Data(10));
    peer.send_frame(bytes_of(bmi::wire::StreamHeader{FrameKind::goodbye}));
    peer.wait_for_close();
  }
  const End to{*scene.server, scene.cluster.next_arrival(*scene.server).peer};
  CHECK(scene.cluster.failure(to, to.receive(1, scene.cluster.room(mib))) == Errc::peer_lost);
  CHECK(scene.cluster.finish(to, to.receive(2, scene.cluster.room(mib))) == 10);
  scene.check_unharmed();
}

TEST_CASE("a client that leaves unreceived messages and comes back, again and again, cannot grow the server") {
  Scene scene;
  const Data message(60 * kib);
  for (int visit = 0; visit < 30; ++visit) {
    RawPeer peer(scene.cluster, *scene.server, scene.secret);
    peer.join();
    peer.send_record(RecordKind::unexpected, 0);
    for (int count = 0; count < 60; ++count) peer.send_record(RecordKind::eager, 1, message);
    peer.send_frame(bytes_of(bmi::wire::StreamHeader{FrameKind::goodbye}));
    peer.wait_for_close();
  }
  CHECK((*scene.server)->counters().buffered_bytes < 32 * mib + peer_bound_bytes);
}

TEST_CASE("a stranger learns no address and no signature, and delivers nothing") {
  Scene scene;
  {
    RawPeer honest(scene.cluster, *scene.server, scene.secret);
    honest.greet();
    test::write_file(scene.folder / "guess", "a guess");
    RawPeer stranger(scene.cluster, *scene.server, scene.folder / "guess");
    stranger.greet();
    stranger.send_frame(GENERATE(true, false) ? stranger.proof() : honest.proof());
    const bmi::wire::Voucher verdict_alone{.kind = FrameKind::welcome, .verdict = bmi::wire::Verdict::wrong_secret};
    CHECK(std::ranges::equal(stranger.next_frame().value(), bytes_of(verdict_alone)));
    stranger.send_record(RecordKind::unexpected, 1);
  }
  scene.check_unharmed();
  CHECK(scene.server->arrivals.empty());
}

TEST_CASE("a proof that was made for another address is refused") {
  Scene scene;
  {
    RawPeer relayed(scene.cluster, *scene.server, scene.secret);
    relayed.dialled = "tcp://127.0.0.1:1";
    relayed.greet();
    relayed.send_frame(relayed.proof());
    CHECK(must(relayed.handshake.read_voucher(relayed.next_frame().value())).verdict == bmi::wire::Verdict::relayed);
  }
  scene.check_unharmed();
}

TEST_CASE("a peer of another version is told ours, and is named in the log") {
  Scene scene;
  {
    RawPeer peer(scene.cluster, *scene.server, scene.secret);
    peer.send_frame(bytes_of(bmi::wire::Greeting{.kind = FrameKind::hello, .version = 1}), Data(100));
    CHECK(peer.handshake.read_greeting(peer.next_frame().value()));
  }
  scene.check_unharmed();
  CHECK_THAT(scene.server->warnings.at(0), Catch::Contains("speaks wire protocol 1 and this one 2"));
}

TEST_CASE("a client of another protocol is dropped") {
  Scene scene;
  {
    RawPeer peer(scene.cluster, *scene.server);
    peer.send_bytes(std::as_bytes(std::span("GET / HTTP/1.1\r\n\r\n")));
    CHECK_FALSE(peer.next_frame());
  }
  scene.check_unharmed();
}

TEST_CASE("silent strangers are bounded in number and in time, and keep nobody out") {
  allow_many_descriptors();
  Scene scene;
  {
    constexpr std::size_t most_strangers = 1024;
    std::vector<base::Descriptor> strangers;
    while (strangers.size() < most_strangers + 200) {
      strangers.push_back(connect_socket(scene.server->address()));
      scene.server->poll();
    }
    RawPeer latecomer(scene.cluster, *scene.server, scene.secret);
    latecomer.join();
    const std::size_t ours = scene.descriptors + strangers.size() + 2;
    CHECK(open_descriptors() <= ours + most_strangers);
    scene.cluster.run_until([&] { return open_descriptors() == ours; });
    latecomer.send_frame(bytes_of(bmi::wire::StreamHeader{FrameKind::goodbye}));
  }
  scene.check_unharmed();
}

TEST_CASE("a peer that floods past its credit is dropped before it holds more than its bound") {
  Scene scene;
  {
    const RecordKind kind = GENERATE(RecordKind::eager, RecordKind::unexpected, RecordKind::offer);
    scene.server->takes_arrivals = false;
    RawPeer peer(scene.cluster, *scene.server, scene.secret);
    peer.join();
    const Data message(60 * kib);
    std::size_t most_held = 0;
    for (std::uint64_t count = 0; scene.server->warnings.empty(); ++count) {
      REQUIRE(peer.bytes_sent < 64 * mib);
      const bmi::wire::Offer offered{count, mib};
      peer.send_record(kind, count, kind == RecordKind::offer ? bytes_of(offered) : message);
      if (kind == RecordKind::offer && count % 256 != 0) continue;
      scene.server->poll();
      most_held = std::max(most_held, (*scene.server)->counters().buffered_bytes);
    }
    CHECK(most_held < peer_bound_bytes);
    CHECK_THAT(scene.server->warnings.front(), Catch::Contains("broke the wire protocol"));
    scene.server->takes_arrivals = true;
  }
  scene.check_unharmed();
}

TEST_CASE("a peer that never reads holds no more than its bound, and holds up no other") {
  Scene scene;
  const Ends deaf = scene.cluster.connect(scene.cluster.add({.secret_file = scene.secret}), *scene.server);
  deaf.from.node.paused = true;
  const Data& message = scene.cluster.room(16 * kib);
  for (int count = 0; count < 10'000; ++count) (void)deaf.to.send(1, message);
  for (std::uint64_t round = 0; round < 20; ++round) {
    scene.cluster.exchange(*scene.bystander, mib, round);
    CHECK((*scene.server)->counters().buffered_bytes < peer_bound_bytes);
  }
  CHECK((*scene.server)->counters().operations > 9'000);
}

TEST_CASE("a newer peer may offer features that this one has never heard of") {
  Scene scene;
  RawPeer peer(scene.cluster, *scene.server, scene.secret);
  const bmi::ConstBytes features = peer.handshake.greeting().last(sizeof(bmi::wire::Greeting::features));
  std::fill_n(const_cast<std::byte*>(features.data()), features.size(), std::byte{0xff});
  peer.join();
  peer.send_record(RecordKind::unexpected, 77);
  CHECK(scene.cluster.next_arrival(*scene.server).tag == Tag{77});
}

}  // namespace
}  // namespace conformance
