#include "lab/adapter/harness.hpp"

namespace conformance {

TEST_CASE("a burst shares sends, and posts, polls and acknowledges in batches") {
  constexpr long messages = 4000;
  const std::size_t size = GENERATE(std::size_t{8}, kib);
  CAPTURE(size);
  const Growth acknowledgements("ack_calls");
  const Growth events("acked");
  {
    Cluster cluster;
    const auto [from, to] = cluster.pair();
    const Data& sent = cluster.room(size);
    Data& room = cluster.room(size);
    OpId last{};
    for (long count = 0; count < messages; ++count) last = to.receive(1, room);
    // These count both ends' calls.
    const Growth posts("post_calls");
    const Growth requests("posted");
    const Growth signalled("signaled");
    const Growth reposts("recv_calls");
    const Growth receives("recvs");
    const Growth polls("polls");
    const Growth completions("completions");
    for (long count = 0; count < messages; ++count) (void)from.send(1, sent);
    cluster.finish(to, last);
    CHECK(messages >= 8 * posts());
    if (size < kib) return;  // So few frames make no chains.
    CHECK(requests() >= 4 * posts());
    CHECK(receives() >= 4 * reposts());
    CHECK(completions() >= 4 * polls());
    if (port_fact("link_layer") != "Ethernet (iWARP)") CHECK(requests() >= 4 * signalled());
    for (int round = 0; round < 200; ++round) cluster.exchange({from, to}, 1);
  }
  CHECK(acknowledgements() <= 2 + events() / 64);
}

TEST_CASE("a small message goes inline") {
  Cluster cluster;
  const Ends ends = cluster.pair();
  const Growth sends("sends");
  const Growth inlined("inlined");
  cluster.exchange(ends, 8);
  CHECK(inlined() == (std::stoul(port_fact("inline_bytes")) >= 64 ? sends() : 0));
}

TEST_CASE("the listener drives every transfer, and adjacent pieces share a request") {
  Cluster cluster;
  const bool from_listener = GENERATE(false, true);
  const auto [from, to] = cluster.pair(from_listener);
  Data& sent = cluster.pattern(bulk_bytes, 1);
  Data& room = cluster.room(bulk_bytes);
  const auto requests_for = [&](std::size_t piece) {
    std::vector<bmi::ConstBytes> sources;
    std::vector<bmi::Bytes> targets;
    for (std::size_t offset = 0; offset < bulk_bytes; offset += piece) {
      sources.emplace_back(std::span(sent).subspan(offset, piece));
      targets.push_back(std::span(room).subspan(offset, piece));
    }
    const Growth wanted(from_listener ? "writes" : "reads");
    const Growth unwanted(from_listener ? "reads" : "writes");
    const OpId receive = must(to.node->post_receive_list(to.peer, Tag{1}, targets));
    cluster.finish(from, must(from.node->post_send_list(from.peer, Tag{1}, sources)));
    cluster.finish(to, receive);
    CHECK(unwanted() == 0);
    CHECK(wanted() > 0);
    return wanted();
  };
  cluster.exchange({from, to}, 4 * mib);  // A new link takes small pieces.
  CHECK(requests_for(bulk_bytes) <= 2);
  CHECK(requests_for(bulk_bytes / 72) <= 2);
  CHECK(requests_for(bulk_bytes / 18) <= 2);
  CHECK(test::holds(room, 1));
}

TEST_CASE("a READ's target is open to the peer on iWARP, and only there") {
  Cluster cluster;
  const Ends ends = cluster.pair();
  const Growth reads("reads");
  const Growth closed("closed_reads");
  cluster.exchange(ends, mib);
  REQUIRE(reads() > 0);
  CHECK(closed() == (port_fact("link_layer") == "Ethernet (iWARP)" ? 0 : reads()));
}

TEST_CASE("more completions than one batch, and then silence, are all reported") {
  Cluster cluster;
  const auto [from, to] = cluster.pair();
  Data& room = cluster.room(16 * kib);
  constexpr std::size_t batch = 32;
  // A link that has been busy may have a full window of frames outstanding. How much of it is granted at a given
  // moment is chance, so this goes on until more than a batch has been.
  std::size_t left = 0;
  for (std::uint64_t tag = 2; tag < 50 && left <= batch; ++tag) {
    for (int round = 0; round < 3; ++round) {
      OpId last{};
      for (int count = 0; count < 20; ++count) (void)from.send(1, room);
      for (int count = 0; count < 20; ++count) last = to.receive(1, room);
      cluster.finish(to, last);
    }
    to.node.paused = true;
    left = 0;
    for (bool leaves = true; leaves && left < 60; left += leaves ? 1 : 0) {
      const OpId send = from.send(tag, {});
      from.node.poll();
      leaves = from.node.has_ended(send);
    }
    for (std::size_t count = 0; count < left; ++count) (void)to.receive(tag, {});
    std::array<bmi::Completion, 1> completion;
    std::size_t reported = 0;
    while (reported < left && to.node->wait(completion, 60s) == 1) ++reported;
    REQUIRE(reported == left);
    to.node.paused = false;
  }
  CHECK(left > batch);
}

TEST_CASE("a small send overtakes more WRITEs or READs than the send queue holds, and then needs no further poll") {
  const Quirk narrow("SPY_MAX_SGE", "1");
  const Quirk shallow("SPY_MAX_REQUESTS", "4");
  Cluster cluster;
  const bool writes = GENERATE(true, false);
  CAPTURE(writes);
  const auto [from, to] = cluster.pair(writes);
  const auto [listener, dialler] = writes ? Ends{from, to} : Ends{to, from};
  cluster.exchange({from, to}, 4 * mib);  // A new link takes small pieces.
  const Data& sent = cluster.pattern(24 * mib, 1);
  Data& room = cluster.room(2 * sent.size());
  // The gaps keep the targets from sharing a request.
  constexpr std::size_t piece = 6 * kib;
  std::vector<bmi::Bytes> targets;
  for (std::size_t at = 0; at < room.size(); at += 2 * piece) targets.push_back(std::span(room).subspan(at, piece));
  const OpId receive = must(to.node->post_receive_list(to.peer, Tag{1}, targets));
  const OpId bulk = from.send(1, sent);
  const auto received = [&] { return total(to.node, &bmi::RailCounters::bytes_received); };
  std::uint64_t longest = 0;
  while (!from.node.has_ended(bulk)) {
    const std::uint64_t before = received();
    cluster.finish(listener, listener.send(2, {}));
    listener.node.paused = true;
    cluster.finish(dialler, dialler.receive(2, {}));
    listener.node.paused = false;
    const std::uint64_t after = received();
    longest = std::max(longest, after - before);
    cluster.run_until([&] { return received() > after + mib || from.node.has_ended(bulk); });
  }
  CHECK(cluster.finish(to, receive) == sent.size());
  CHECK(longest < sent.size() / 2);  // At most 8 MiB has been asked for at any time.
}

TEST_CASE("a verbs call that fails is named, and the peer is reached once it works again") {
  using Case = std::pair<const char*, const char*>;
  const auto [call, words] = GENERATE(Case{"create_cq", "completion queue"}, Case{"create_qp", "make a queue pair"},
                                      Case{"modify_qp", "bring the queue pair"}, Case{"post_recv", "post receives"},
                                      Case{"post_send", "no more requests"});
  CAPTURE(call);
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  Node& dialler = cluster.add(dialler_options());
  std::optional<Quirk> broken(std::in_place, "SPY_FAIL", call);
  const End from{dialler, must(dialler->lookup(listener.address()))};
  const OpId greeting = from.tell(1);
  cluster.run_until([&] { return dialler->pending().front().waiting_for.find(words) != std::string::npos; });
  broken.reset();
  cluster.finish(from, greeting);
  cluster.exchange({from, {listener, cluster.next_arrival(listener).peer}}, mib);
}

TEST_CASE("when a completion queue does not fit, idle registrations go, and then it is made smaller") {
  Cluster cluster;
  const Ends first = cluster.pair();
  // Heap that an earlier case has trimmed is never cached, so it would leave nothing idle.
  const auto pooled = must(bmi::Buffer::allocate(bulk_bytes));
  transfer(cluster, first, pooled.bytes(), pooled.bytes());
  const auto evictions = cache_of(first.from).evictions;
  const Quirk tight("SPY_MAX_CQ", "300");
  cluster.exchange(cluster.pair(), bulk_bytes);
  CHECK(cache_of(first.from).evictions > evictions);
}

TEST_CASE("a listener on `*` warns of a port that it cannot listen on", "[lab]") {
  const std::string driver = port_fact("link_layer") == "Ethernet (iWARP)" ? "siw" : "rxe";
  const Quirk broken("SPY_FAIL_REG", (driver + "1").c_str());
  bmi::Options everywhere = listener_options();
  everywhere.listen = "ib://*:0";
  Cluster cluster;
  Node& listener = cluster.add(everywhere);
  CHECK(listener->addresses().size() == 2);
  cluster.run_until([&] { return listener.warnings.size() == 2; });
  CHECK_THAT(listener.warnings.back(), Catch::Contains("cannot listen on ib://198.51.100.1"));
}

TEST_CASE("an adapter that claims a shared receive queue, and makes none, works without") {
  const Quirk broken("SPY_FAIL", "create_srq");
  CHECK(port_fact("shared_receive_queue") == "no");
  Cluster cluster;
  cluster.exchange(cluster.pair(), mib);
}

}  // namespace conformance
