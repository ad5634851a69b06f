#include <cstring>

#include "conformance/harness.hpp"
#include "conformance/lists.hpp"

namespace conformance {
namespace {

using bmi::Access;

/// Gives the token as a peer would send it who had changed the size in it.
bmi::Token with_any_size(bmi::Token token) {
  std::ranges::fill(std::span(token.bytes).last(8), std::byte{0xff});
  return token;
}

OpId move(bool is_put, const End& user, const bmi::Token& token, std::uint64_t offset, bmi::Bytes memory) {
  return is_put ? user.put(token, offset, memory) : user.get(token, offset, memory);
}

/// Requires that neither a get nor a put with `token` be let through, or change a byte of its own.
void require_denied(Cluster& cluster, const End& user, const bmi::Token& token, const std::string& why) {
  for (const bool is_put : {false, true}) {
    Data& own = cluster.pattern(100, 9);
    const bmi::Completion completion = cluster.await(user, move(is_put, user, token, 0, own));
    REQUIRE(completion.error);
    CHECK(completion.error->code == Errc::denied);
    CHECK_THAT(completion.error->message, Catch::Contains(why));
    CHECK(test::holds(own, 9));
  }
}

void run_until_moving(Cluster& cluster, Node& receiver) {
  cluster.run_until([&] { return receiver->counters().rails.front().bytes_received > 100 * kib; });
}

}  // namespace

TEST_CASE("gets and puts move their ranges between any lists, and nothing else", "[one_sided]") {
  Cluster cluster;
  const auto [user, owner] = cluster.pair(GENERATE(false, true));
  std::mt19937 random(Catch::rngSeed() + 1);
  constexpr std::size_t size = 1300 * kib;
  Data& exposed = cluster.keep({});
  const auto pieces = scatter(exposed, size, GENERATE(1U, 300U), random);
  Data model = test::pattern(size, 1);
  deal(model, pieces);
  const bmi::Exposure exposure = must(owner.node->expose_list(owner.peer, pieces, Access::read_write, {.user = 3}));
  CHECK(exposure.token.size() == size);

  for (const std::size_t length : {std::size_t{0}, std::size_t{1}, 5 * kib, 200 * kib, size}) {
    const std::size_t offset = random() % (size - length + 1);
    CAPTURE(length, offset);
    Data& own = cluster.keep({});
    const auto list = scatter(own, length, 1 + random() % 40, random);
    const Data written = test::pattern(length, length + 2);
    deal(written, list);
    CHECK(cluster.finish(
              user, must(user.node->post_put_list(user.peer, exposure.token, offset,
                                                  std::vector<bmi::ConstBytes>(list.begin(), list.end())))) == length);
    std::ranges::copy(written, model.begin() + static_cast<std::ptrdiff_t>(offset));

    const std::size_t from = random() % (size - length + 1);
    CHECK(cluster.finish(user, must(user.node->post_get_list(user.peer, exposure.token, from, list))) == length);
    const Data got = own;
    wipe(own);
    deal(bmi::ConstBytes(model).subspan(from, length), list);
    CHECK((got == own));
  }

  CHECK_FALSE(owner.node.has_ended(exposure.op));
  owner.node->end_exposure(exposure);
  CHECK(cluster.finish(owner, exposure.op) == size);
  CHECK(cluster.await(owner, exposure.op).user == 3);
  const Data left = exposed;
  wipe(exposed);
  deal(model, pieces);
  CHECK((left == exposed));
  CHECK(owner.node->counters().operations == 0);
}

TEST_CASE("a range or a right that was not given is denied, and nothing is touched", "[one_sided]") {
  Cluster cluster;
  const auto [user, owner] = cluster.pair(GENERATE(false, true));
  Data& memory = cluster.pattern(300 * kib, 1);
  const bmi::Bytes middle = bmi::Bytes(memory).subspan(100 * kib, 100 * kib);
  const bmi::Token both = owner.expose(middle, Access::read_write).token;
  const bmi::Token to_read = must(owner.node->expose(owner.peer, bmi::ConstBytes(middle))).token;
  const bmi::Token to_write = owner.expose(middle, Access::write).token;
  Data& own = cluster.pattern(2 * kib, 2);

  CHECK(cluster.failure(user, user.put(to_read, 0, own)) == Errc::denied);
  CHECK(cluster.failure(user, user.get(to_write, 0, own)) == Errc::denied);
  for (const std::uint64_t offset : {99 * kib, 100 * kib, std::uint64_t{1} << 40U, ~std::uint64_t{0} - 2 * kib}) {
    CAPTURE(offset);
    CHECK(user.node->post_get(user.peer, both, offset, own).error().code == Errc::denied);
    CHECK(user.node->post_put(user.peer, both, offset, own).error().code == Errc::denied);
    CHECK(cluster.failure(user, user.get(with_any_size(both), offset, own)) == Errc::denied);
    CHECK(cluster.failure(user, user.put(with_any_size(both), offset, own)) == Errc::denied);
  }
  CHECK(test::holds(memory, 1));
  CHECK(test::holds(own, 2));
  CHECK(owner.node->expose(owner.peer, middle, Access{}).error().code == Errc::invalid_argument);

  cluster.finish(user, user.get(to_read, 98 * kib, own));
  CHECK(std::ranges::equal(own, middle.last(2 * kib)));
}

TEST_CASE("a token is good for one peer, at one owner, until its exposure ends", "[one_sided]") {
  Cluster cluster;
  Node& server = cluster.add(listener_options());
  const auto [one, to_one] = cluster.connect(cluster.add(dialler_options()), server);
  const auto [other, to_other] = cluster.connect(cluster.add(dialler_options()), server);
  Data& memory = cluster.pattern(100, 1);
  const std::string unknown = "exposes no memory to us under that token";

  const bmi::Exposure for_one = to_one.expose(memory, Access::read_write);
  require_denied(cluster, other, for_one.token, unknown);

  // In two processes, two exposures can have the same id.
  bmi::Token of_one = one.expose(memory, Access::read_write).token;
  const bmi::Exposure of_other = other.expose(memory, Access::read_write);
  require_denied(cluster, to_other, of_one, unknown);
  std::ranges::copy(std::span(of_other.token.bytes).first(8), of_one.bytes.begin());
  require_denied(cluster, to_other, of_one, unknown);

  CHECK_FALSE(bmi::Token::from(std::span(of_other.token.bytes).first(23)));
  bmi::Token damaged = of_other.token;
  damaged.bytes[9] ^= std::byte{1};
  require_denied(cluster, to_other, damaged, unknown);

  server->end_exposure(for_one);
  cluster.finish(to_one, for_one.op);
  (void)to_one.expose(memory, Access::read_write);
  require_denied(cluster, one, for_one.token, unknown);
  CHECK(test::holds(memory, 1));
}

TEST_CASE("an exposure ends by a cancel, a deadline, or the loss of its peer", "[one_sided]") {
  Cluster cluster;
  const auto [owner, user] = cluster.pair();
  Data& memory = cluster.pattern(100, 1);
  const bmi::Exposure cancelled = owner.expose(memory, Access::read_write);
  const bmi::Exposure timed =
      must(owner.node->expose(owner.peer, memory, Access::read_write, {.deadline = bmi::Clock::now() + 10ms}));
  const bmi::Exposure kept = owner.expose(memory, Access::read);
  owner.node->cancel(cancelled.op);
  CHECK(cluster.failure(owner, cancelled.op) == Errc::cancelled);
  CHECK(cluster.failure(owner, timed.op) == Errc::timed_out);
  require_denied(cluster, user, timed.token, "it has ended");
  CHECK(cluster.close(user.node));
  CHECK(cluster.failure(owner, kept.op) == Errc::peer_lost);

  const bmi::Exposure unconnected = owner.expose(memory, Access::read);
  owner.node->end_exposure(unconnected);
  CHECK(cluster.finish(owner, unconnected.op) == memory.size());
}

TEST_CASE("a get or a put that is broken off halfway fails, and touches neither memory again", "[one_sided]") {
  Cluster cluster;
  const auto [user, owner] = cluster.pair(GENERATE(false, true));
  const bool is_put = GENERATE(false, true);
  const bool by_owner = GENERATE(false, true);
  CAPTURE(is_put, by_owner);
  Data& exposed = cluster.pattern(8 * mib, 1);
  Data& own = cluster.pattern(exposed.size(), 2);
  const bmi::Exposure exposure = owner.expose(exposed, Access::read_write);
  const OpId op = move(is_put, user, exposure.token, 0, own);
  run_until_moving(cluster, is_put ? owner.node : user.node);

  if (by_owner) {
    owner.node->end_exposure(exposure);
    cluster.finish(owner, exposure.op);
    test::fill(exposed, 3);
    CHECK(cluster.failure(user, op) == Errc::denied);
    test::fill(own, 4);
  } else {
    user.node->cancel(op);
    CHECK(cluster.failure(user, op) == Errc::cancelled);
    test::fill(own, 4);
    // What a cancelled put still had under way must not land on top of the next.
    cluster.finish(user, user.put(exposure.token, 0, cluster.pattern(2 * mib, 5)));
    owner.node->end_exposure(exposure);
    cluster.finish(owner, exposure.op);
    CHECK(test::holds(bmi::ConstBytes(exposed).first(2 * mib), 5));
    test::fill(exposed, 3);
  }
  cluster.exchange({user, owner}, 300 * kib);
  cluster.exchange({owner, user}, 300 * kib);
  CHECK(test::holds(exposed, 3));
  CHECK(test::holds(own, 4));
}

TEST_CASE("an exposure ends although its peer has stopped halfway", "[one_sided]") {
  Cluster cluster;
  const auto [owner, user] = cluster.pair();
  const bool is_put = GENERATE(false, true);
  Data& exposed = cluster.pattern(8 * mib, 1);
  const bmi::Exposure exposure = owner.expose(exposed, Access::read_write);
  Data& own = cluster.room(exposed.size());
  const OpId op = move(is_put, user, exposure.token, 0, own);
  run_until_moving(cluster, is_put ? owner.node : user.node);
  // A peer that is slow to poll makes shm stop copying, and leave the reading to it.
  for (int turns = 0; turns < 2; ++turns) {
    user.node.poll();
    user.node.paused = true;
    cluster.run_for(1ms);
  }

  owner.node->end_exposure(exposure);
  cluster.finish(owner, exposure.op);
  wipe(exposed);
  user.node.paused = false;
  CHECK(cluster.failure(user, op) == Errc::denied);
  cluster.exchange({user, owner}, 300 * kib);
  CHECK((exposed == blank(exposed.size())));
  CHECK(memmem(own.data(), own.size(), exposed.data(), 16) == nullptr);
}

TEST_CASE("more puts than the owner takes at a time all land", "[one_sided]") {
  Cluster cluster;
  const auto [user, owner] = cluster.pair();
  const Data& source = cluster.pattern(1100, 1);
  Data& exposed = cluster.room(source.size());
  const bmi::Token token = owner.expose(exposed, Access::write).token;
  std::vector<OpId> puts;
  puts.reserve(source.size());
  for (std::size_t at = 0; at < source.size(); ++at) puts.push_back(user.put(token, at, {&source[at], 1}));
  for (const OpId put : puts) cluster.finish(user, put);
  CHECK(test::holds(exposed, 1));
}

}  // namespace conformance
