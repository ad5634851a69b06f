// Who gets a server's buffers, and who loses them, by a clock that the test moves.
#include <catch2/catch.hpp>
#include <deque>
#include <server/buffer_shares.hpp>

namespace {

using namespace std::chrono_literals;
using pfs::server::BufferShares;

struct Crowd {
  using Use = BufferShares::Use;
  using Claim = BufferShares::Claim;
  using Member = BufferShares::Client;

  Crowd() = default;
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd() {
    for (Claim& claim : claims) shares.release(claim);
  }

  Claim& ask(Member& member, Use use) {
    shares.on_heard(member, now);
    shares.ask(member, claims.emplace_back(), use);
    grant_all();
    return claims.back();
  }

  /// Adds clients that each ask for more than a share.
  void add_greedy(std::size_t count, Use use) {
    for (std::size_t made = 0; made < count; ++made) {
      Member& member = members.emplace_back();
      for (std::size_t asked = 0; asked < 2 * BufferShares::max_share; ++asked) ask(member, use);
    }
  }

  void grant_all() {
    while (shares.grant(now) != nullptr) REQUIRE(shares.held() <= BufferShares::max_buffers);
  }

  /// Lets `time` pass, and ends the claims of the silent, as a server does.
  void pass(BufferShares::Duration time) {
    now += time;
    shares.for_each_silent(now, [this](Member& member) {
      while (Claim* const claim = member.any_waiting()) shares.release(*claim);
      while (!member.holding().empty()) shares.release(member.holding().front());
    });
    grant_all();
  }

  /// Whether `member` keeps a buffer through `silence`, while others that stay alive keep buffers scarce.
  bool transfers(Member& member, BufferShares::Duration silence) {
    Claim& claim = ask(member, Use::names);
    for (Member& other : members) shares.on_heard(other, now + silence);
    pass(silence);
    if (claim.buffer().empty()) return false;
    shares.on_transferred(claim, now);
    shares.release(claim);
    return true;
  }

  BufferShares::Time now;
  BufferShares shares{30s};
  Member one;
  std::deque<Member> members;
  std::deque<Claim> claims;
};

}  // namespace

TEST_CASE_METHOD(Crowd, "neither data nor names can take the other's buffers") {
  const bool is_data_greedy = GENERATE(true, false);
  add_greedy(300, is_data_greedy ? Use::data : Use::names);
  CHECK(ask(one, is_data_greedy ? Use::data : Use::names).buffer().empty());
  CHECK_FALSE(ask(members.front(), is_data_greedy ? Use::names : Use::data).buffer().empty());
}

TEST_CASE_METHOD(Crowd, "a client that keeps asking takes turns with one that asks once") {
  add_greedy(40, Use::data);
  const Claim& claim = ask(one, Use::data);
  // Each buffer that comes free goes to a client that has none, the one that has waited longest first.
  for (Member& member : members) {
    if (!claim.buffer().empty()) break;
    while (!member.holding().empty()) shares.release(member.holding().front());
    grant_all();
  }
  CHECK_FALSE(claim.buffer().empty());
  CHECK(shares.waiting() > 0);
}

TEST_CASE_METHOD(Crowd, "any number of silent clients are out of the way after one wait") {
  add_greedy(500, Use::data);
  pass(BufferShares::min_patience / 2);
  const Claim& claim = ask(one, Use::data);
  CHECK(claim.buffer().empty());
  pass(BufferShares::min_patience / 2);
  CHECK_FALSE(claim.buffer().empty());
  CHECK(shares.held() == 1);
  CHECK(shares.waiting() == 0);
}

TEST_CASE_METHOD(Crowd, "a silent client keeps buffers that nobody needs") {
  add_greedy(2, Use::data);
  pass(1h);
  CHECK(shares.held() == 2 * BufferShares::max_share);
}

TEST_CASE_METHOD(Crowd, "a slow client gets the time that it needs, for as long as it is slow") {
  add_greedy(20, Use::data);
  for (int attempt = 0; attempt < 3; ++attempt) CHECK_FALSE(transfers(one, 5s));
  for (int attempt = 0; attempt < 20; ++attempt) CHECK(transfers(one, 5s));
  for (int attempt = 0; attempt < 3; ++attempt) CHECK(transfers(one, 1ms));
  CHECK_FALSE(transfers(one, BufferShares::min_patience));
}

TEST_CASE_METHOD(Crowd, "patience has a bound") {
  add_greedy(20, Use::data);
  for (int attempt = 0; attempt < 100; ++attempt) CHECK_FALSE(transfers(one, 30s));
  CHECK(transfers(one, 29s));
}
