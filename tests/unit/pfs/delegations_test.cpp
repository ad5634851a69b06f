// Delegated directories, alone and at the keeper.
#include <server/metadata/delegations.hpp>

#include "caller.hpp"

using namespace test;
using namespace std::chrono_literals;

namespace {

struct Delegating {
  static constexpr FileId directory{7};
  static constexpr SessionId maker{1};
  static constexpr SessionId other{2};

  Delegating() { delegations.note_made(directory, maker); }

  const pfs::rpc::Instant start = pfs::rpc::Instant{} + 1h;
  const pfs::server::Tree::Touched names{{directory}};
  const pfs::server::Tree::Touched move{{root_id}, true};
  pfs::server::Delegations delegations;
};

/// /d has just been delegated to `maker`.
struct DelegatingKeeper : Caller {
  static constexpr SessionId maker{1};
  static constexpr SessionId other{2};
  static constexpr SessionId third{3};

  DelegatingKeeper() {
    session = maker;
    REQUIRE(edit(directory_at("/elsewhere")) == Errc::ok);
    directory = FileId{make(root_id, "/d", pfs::Kind::directory).values.at(0)};
    REQUIRE(make(directory, "/first", pfs::Kind::pipe).is_delegated);
    session = other;
  }

  Change::Reply make(FileId parent, const std::string& path, pfs::Kind kind) {
    Edit made = edit_of(parent, Make{.kind = kind, .gives_id = true});
    made.target.path = path;
    made.stamps = true;
    return must(ask(Change{.edits = {made}, .describes = {parent}}));
  }

  Errc look(const std::string& path) { return must(ask(Look{.paths = {path}})).found.at(0).outcome; }

  FileId directory{};
};

}  // namespace

TEST_CASE_METHOD(Delegating, "a directory is delegated only to its maker, whose own changes never wait") {
  CHECK_FALSE(delegations.renew(directory, other, start));
  CHECK_FALSE(delegations.renew(FileId{8}, maker, start));
  REQUIRE(delegations.renew(directory, maker, start));
  CHECK((delegations.admit(names, maker, start) && delegations.admit(move, maker, start)));
  CHECK(delegations.admit({{FileId{8}}}, other, start));
  CHECK(delegations.renew(directory, maker, start));
}

TEST_CASE_METHOD(Delegating, "another's change outwaits the last renewal, and ends the delegation for good") {
  const auto& change = GENERATE(true, false) ? names : move;
  const pfs::rpc::Instant last = start + 3 * pfs::delegation_time / 2;
  REQUIRE((delegations.renew(directory, maker, start) && delegations.renew(directory, maker, last)));
  CHECK_FALSE(delegations.admit(change, other, last + pfs::delegation_time));
  CHECK(delegations.admit(change, other, last + 3 * pfs::delegation_time));
  CHECK_FALSE(delegations.renew(directory, maker, last + 1h));
}

TEST_CASE_METHOD(Delegating, "no directory is delegated while a session that had to wait comes back") {
  REQUIRE(delegations.renew(directory, maker, start));
  REQUIRE_FALSE(delegations.admit(move, other, start));
  delegations.note_made(FileId{8}, maker);
  CHECK_FALSE(delegations.renew(FileId{8}, maker, start + 500ms));
  CHECK(delegations.renew(FileId{8}, maker, start + 2s));
}

TEST_CASE_METHOD(Delegating, "delegations are bounded, and one that runs outlasts the note of its maker") {
  REQUIRE(delegations.renew(directory, maker, start));
  std::size_t granted = 1;
  for (std::uint64_t id = 100; id < 2100; ++id) {
    delegations.note_made(FileId{id}, maker);
    if (delegations.renew(FileId{id}, maker, start)) ++granted;
  }
  CHECK(granted == 256);
  CHECK_FALSE(delegations.renew(directory, maker, start));
  CHECK_FALSE(delegations.admit(names, other, start));
}

TEST_CASE_METHOD(DelegatingKeeper, "a change that meets a delegation is put off whole, and made when it comes again") {
  const Edit conflicting =
      GENERATE(directory_at("/d/new"), removal_of("/d/first"), edit_at("/d/first", Rename{at_path("/taken-out")}),
               edit_at("/elsewhere", Rename{at_path("/moved")}));
  const Change request{{directory_at("/harmless"), conflicting}};
  const Image before = image();
  CHECK(error_of(ask(request, 5)).code == Errc::busy);
  CHECK((image() == before));
  runtime.sleep(3 * pfs::delegation_time);
  CHECK(must(ask(request, 5)).outcomes == std::vector{Errc::ok, Errc::ok});
  server->pass(2s);
  session = maker;
  CHECK_FALSE(make(directory, "/second", pfs::Kind::pipe).is_delegated);
}

TEST_CASE_METHOD(DelegatingKeeper, "of a group, only the change that meets a delegation is put off") {
  const auto failures =
      edit_together({directory_at("/d/own"), directory_at("/d/new"), directory_at("/harmless")}, {maker, other, third});
  CHECK((!failures.at(0) && !failures.at(2)));
  CHECK((failures.at(1) && failures.at(1)->code == Errc::busy));
  CHECK((look("/d/own") == Errc::ok && look("/harmless") == Errc::ok));
  CHECK(look("/d/new") == Errc::not_found);
}

TEST_CASE_METHOD(DelegatingKeeper, "a change that fails ends no delegation, and a restart ends all") {
  CHECK(edit(directory_at("/d/first")) == Errc::exists);
  session = maker;
  CHECK(make(directory, "/second", pfs::Kind::pipe).is_delegated);
  restart();
  CHECK_FALSE(make(directory, "/third", pfs::Kind::pipe).is_delegated);
}
