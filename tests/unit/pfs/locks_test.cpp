// Locks, at the keeper and through libpfs.
#include "caller.hpp"

using namespace test;
using pfs::Lock;
using pfs::LockFamily;
using pfs::LockMode;

namespace {

constexpr Lock whole_file{};

struct Lockers : Caller {
  FileId file{must(ask(Change{{edit_at("/f", Make{.striping = striping, .gives_id = true})}})).values.at(0)};

  Errc set(std::uint64_t holder, std::vector<Lock> locks) {
    session = SessionId{holder};
    return edit(edit_of(file, SetLocks{HeldId{holder}, std::move(locks)}));
  }

  Errc cut_as(std::uint64_t holder) {
    session = SessionId{holder};
    return edit(edit_of(file, Resize{holder}, HeldId{holder}));
  }
};

}  // namespace

TEST_CASE_METHOD(Lockers, "the keeper refuses just the sets of locks in which one is excluded") {
  std::mt19937_64 random(1);
  std::array<std::vector<Lock>, 3> held;
  for (int step = 0; step < 400; ++step) {
    const std::size_t holder = random() % held.size();
    std::vector<Lock> wanted(random() % 4);
    for (Lock& lock : wanted) {
      lock = {static_cast<LockFamily>(random() % 2), static_cast<LockMode>(random() % 2), random() % 20};
      lock.end = lock.start + 1 + random() % 10;
    }
    bool is_excluded = false;
    for (std::size_t other = 0; other < held.size(); ++other) {
      is_excluded = is_excluded || (other != holder && std::ranges::find_first_of(wanted, held.at(other),
                                                                                  &Lock::excludes) != wanted.end());
    }
    REQUIRE(set(holder + 2, wanted) == (is_excluded ? Errc::locked : Errc::ok));
    if (!is_excluded) held.at(holder) = wanted;
  }
}

TEST_CASE_METHOD(Lockers, "a lock outlasts a restart, but not its lease, and nothing is done under it afterwards") {
  REQUIRE(set(2, {whole_file}) == Errc::ok);
  restart();
  CHECK(set(3, {whole_file}) == Errc::locked);
  CHECK(cut_as(2) == Errc::ok);
  server->pass(past_lease);
  CHECK(set(3, {whole_file}) == Errc::ok);
  CHECK(cut_as(2) == Errc::lock_lost);
  CHECK(must(ask(Map{.file = file, .locker = HeldId{2}})).outcome == Errc::lock_lost);
  server->pass(past_lease + std::chrono::seconds(2));
  CHECK(rows(Table::locks) == 0);
}

TEST_CASE_METHOD(Lockers, "a lock that is no longer listed is free at once") {
  REQUIRE(set(2, {whole_file}) == Errc::ok);
  must(ask(Renew{}));
  CHECK(set(3, {whole_file}) == Errc::ok);
}

TEST_CASE_METHOD(Lockers, "of two requests for a lock in one commit, one gets it") {
  std::vector<Edit> edits;
  for (const std::uint64_t holder : {2U, 3U}) edits.push_back(edit_of(file, SetLocks{HeldId{holder}, {whole_file}}));
  edit_together(edits);
  CHECK(cut_as(2) == Errc::ok);
  CHECK(cut_as(3) == Errc::lock_lost);
}

TEST_CASE_METHOD(Lockers, "a file that is made open outlasts a removal in the same commit") {
  edit_together({edit_at("/g", Make{.striping = striping, .gives_id = true, .holds = true}), removal_of("/g")});
  CHECK(rows(Table::orphans) == 1);
}

TEST_CASE_METHOD(FileSystem, "a File's locks exclude another's until it lets go or ends, and bring its writes along") {
  const pfs::OpenOptions options{.create = pfs::Create::if_missing, .cache_time = std::chrono::hours(1)};
  pfs::File other = must(client.open_file("/f", options));
  {
    pfs::File file = must(client.open_file("/f", options));
    must(file.write(0, bytes_of("old")));
    must(file.set_locks({&whole_file, 1}));
    CHECK(must(read_text(other, 0, 3)) == "old");
    CHECK(error_of(other.set_locks({&whole_file, 1})).code == Errc::locked);
    CHECK((must(other.find_lock(whole_file)) == whole_file && !must(file.find_lock(whole_file))));
    must(file.write(0, bytes_of("new")));

    pfs::File twin = must(file.duplicate());
    must(file.set_locks({}));
    must(twin.write(0, bytes_of("bad")));
    CHECK(error_of(twin.sync()).code == Errc::lock_lost);
    must(file.set_locks({&whole_file, 1}));
  }
  must(other.set_locks({&whole_file, 1}));
  CHECK(must(read_text(other, 0, 3)) == "new");
  CHECK(error_of(other.set_locks(std::vector(pfs::max_locks + 1, whole_file))).code == Errc::limit);
}
