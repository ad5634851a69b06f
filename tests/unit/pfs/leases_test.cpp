// What the keeper takes each session to hold, by a clock that the test moves.
#include "caller.hpp"

using namespace test;
using namespace std::chrono_literals;

namespace {

struct Leasing {
  static constexpr std::chrono::seconds term{10};
  static constexpr SessionId one{1};
  static constexpr SessionId other{2};
  static constexpr HeldId id{7};

  void grant(std::uint64_t serial, SessionId session = one) { leases.grant({session, Serial{serial}}, {}, id); }
  bool list(std::uint64_t serial, const Renew& renewal = {}, SessionId session = one) {
    return leases.renew({session, Serial{serial}}, {}, renewal);
  }
  /// Whether there is anything new to collect.
  bool pass(std::chrono::seconds time) {
    bool has_news = false;
    for (; time > 0s; --time) has_news |= leases.advance(now += 1s);
    return has_news;
  }

  pfs::rpc::Instant now;
  pfs::server::Leases leases{term, now};
};

}  // namespace

TEST_CASE_METHOD(Leasing, "a list drops what it leaves out, unless that was given by a later request") {
  grant(5);
  list(4);
  CHECK(leases.holds(one, id));
  CHECK_FALSE(list(6, {{id}}));
  CHECK(leases.keeps(one, id, Serial{5}));
  CHECK(list(7));
  CHECK_FALSE(leases.is_held(id));
  CHECK_FALSE(leases.keeps(one, id, Serial{5}));
}

TEST_CASE_METHOD(Leasing, "a list that has been overtaken neither drops nor brings back anything") {
  list(5, {{id}});
  CHECK_FALSE(list(4));
  CHECK(leases.is_held(id));
  list(7);
  list(6, {{id}});
  CHECK_FALSE(leases.is_held(id));
}

TEST_CASE_METHOD(Leasing, "what an awaited request gives is kept, whether it comes before the list or after") {
  const bool is_granted_first = GENERATE(true, false);
  if (is_granted_first) grant(5);
  list(6, {{}, {Serial{5}}});
  CHECK(leases.keeps(one, id, Serial{5}));
  if (!is_granted_first) grant(5);
  CHECK(leases.is_held(id));
  CHECK(list(7));
  CHECK_FALSE(leases.keeps(one, id, Serial{5}));
}

TEST_CASE_METHOD(Leasing, "a hold lasts until its last holder has let go or fallen silent") {
  grant(1);
  grant(1, other);
  list(2);
  for (unsigned round = 0; round < 3; ++round) {
    pass(term);
    REQUIRE(leases.is_held(id));
    list(2 + round, {{id}}, other);
  }
  CHECK(pass(term + 1s));
  CHECK_FALSE(leases.is_held(id));
  CHECK_FALSE(leases.keeps(other, id, Serial{1}));
}

TEST_CASE_METHOD(Leasing, "after a start, a session that has yet to speak keeps everything for one term") {
  CHECK_FALSE(pass(term - 1s));
  CHECK(leases.keeps(one, id, Serial{1}));
  CHECK(list(5, {}, other));
  CHECK_FALSE(leases.keeps(other, id, Serial{1}));
  CHECK(pass(1s));
  CHECK_FALSE(leases.keeps(one, id, Serial{1}));
}

TEST_CASE_METHOD(Leasing, "a keeper that was held up ends no lease for that") {
  grant(1);
  CHECK_FALSE(leases.advance(now += 1h));
  CHECK((leases.is_held(id) && leases.is_in_grace()));
}

TEST_CASE_METHOD(Leasing, "one session holds only so much") {
  for (std::uint64_t count = 1; count < 2 * max_holds; ++count) leases.grant({one, Serial{1}}, {}, HeldId{100 + count});
  CHECK(leases.has_room(one));
  grant(1);
  CHECK_FALSE(leases.has_room(one));
  CHECK(leases.has_room(other));
}

TEST_CASE_METHOD(Caller, "a file from before a restart that is removed waits for its readers to claim it") {
  upload();
  const FileId file = must(ask(Look{{"/f"}})).found.at(0).node.id;
  restart();
  REQUIRE(edit(removal_of("/f")) == Errc::ok);
  server->pass(LoneServer::lease_term - 1s);
  CHECK(objects() == 1);
  if (GENERATE(false, true)) {
    must(ask(Renew{{held_id(file)}}));
    server->pass(LoneServer::lease_term - 1s);
    CHECK(must(ask(Map{file, 0, 1})).extents.size() == 1);
    must(ask(Renew{}));
  }
  server->pass(2s);
  CHECK(objects() == 0);
  CHECK(must(ask(Map{file, 0, 1})).outcome == Errc::not_found);
}
