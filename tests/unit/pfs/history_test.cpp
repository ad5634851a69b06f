// A namespace that has gone back in time, or has lost a bit.
#include <set>

#include "caller.hpp"

using namespace test;

namespace {

/// `image` with one bit of one of its rows flipped. The bits of its key count first.
Image with_flipped_bit(Image image, const std::string& key, std::size_t bit) {
  auto row = image.rows.extract(key);
  char& byte = bit / 8 < key.size() ? row.key().at(bit / 8) : row.mapped().at(bit / 8 - key.size());
  byte = static_cast<char>(byte ^ (1 << (bit % 8)));
  image.rows.insert(std::move(row));
  return image;
}

}  // namespace

TEST_CASE("a restored namespace gives out none of the ids that it has forgotten") {
  Caller first;
  std::set<ObjectId> ids{first.begin()};
  const Image backup = first.image();
  ids.insert(first.begin());
  for (int restores = 0; restores < 20; ++restores) {
    Caller restored(backup);
    for (int count = 0; count < 5; ++count) CHECK(ids.insert(restored.begin()).second);
  }
}

TEST_CASE_METHOD(Caller, "a sealed object takes no other bytes, and no seal for them") {
  const ObjectId file = begin();
  const std::uint64_t digest = must(write(file, 0));
  must(ask(Seal{file, block_bytes, digest}));
  if (GENERATE(false, true)) restart();
  CHECK(error_of(write(file, 0)).code == Errc::exists);
  CHECK(error_of(ask(Seal{file, block_bytes, digest + 1})).code == Errc::exists);
  must(ask(Seal{file, block_bytes, digest}));
}

TEST_CASE("a server removes nothing for a namespace that lacks what it remembers") {
  Caller first;
  first.upload();
  Image mixed = first.image();
  if (GENERATE(false, true)) first.restart();
  const ObjectId newer = first.upload();
  mixed.paths = first.image().paths;

  Caller stale(mixed);
  CHECK(error_of(stale.ask(List{})).code == Errc::stale);
  CHECK(error_of(stale.ask(Classify{"s0", {newer}, true})).code == Errc::stale);
  CHECK(error_of(stale.ask(Discard{{newer}, {Epoch{7}, 1}})).code == Errc::stale);
  stale.server->pass(Caller::past_lease);
  CHECK(error_of(stale.ask(List{})).code == Errc::stale);
  CHECK(stale.objects() == 2);

  must(stale.ask(Administer{Administer::Task::recover}));
  stale.server->pass(std::chrono::seconds(2));
  CHECK(must(stale.ask(Survey{})).positions.size() == 1);
  stale.restart();
  stale.server->pass(Caller::past_lease);
  CHECK(stale.objects() == 2);
  CHECK(must(stale.ask(Classify{"s0", {newer}, true})).fates == std::vector{Fate::orphan});
  stale.server->work();
  CHECK(stale.objects() == 1);
}

TEST_CASE_METHOD(Caller, "a server that has heard of more since a confirmation goes on remembering it") {
  const auto remembers_after = [&](Position confirmed) {
    const auto positions = must(ask(Survey{{Epoch{8}, 1}, {confirmed}})).positions;
    return std::ranges::count(positions, Epoch{7}, &Position::epoch) > 0;
  };
  must(ask(Witness{{Epoch{7}, 5}}));
  CHECK(remembers_after({Epoch{7}, 4}));
  CHECK_FALSE(remembers_after({Epoch{7}, 5}));
}

TEST_CASE("whichever record loses a bit, no name is hidden and no file's objects are called orphans") {
  Caller first;
  const ObjectId file = first.upload();
  const std::vector<std::string> names{"a", "b", "c", "e"};
  REQUIRE(first.edit(directory_at("/d")) == Errc::ok);
  for (const std::string& name : names) REQUIRE(first.edit(directory_at("/d/" + name)) == Errc::ok);
  const Image sound = first.image();

  std::size_t noticed = 0;
  for (const auto& [key, value] : sound.rows) {
    if (std::string_view("eips").find(key.front()) == std::string_view::npos) continue;
    // Every bit of the key, and some all through the value.
    const std::size_t step = 8 * (value.size() / 8) + 5;
    for (std::size_t bit = 0; bit < 8 * (key.size() + value.size()); bit += bit < 8 * key.size() ? 1U : step) {
      CAPTURE(key, bit);
      const Image image = with_flipped_bit(sound, key, bit);
      ModelDisk probe(image);
      if (!pfs::server::Service::open({}, {"s0"}, probe.backing())) continue;
      Caller caller(image);
      const List::Reply listing = must(caller.ask(List{at_path("/d")}));
      const bool is_whole = listing.outcome == Errc::ok && !listing.has_gap &&
                            std::ranges::count(listing.found, Errc::ok, &Found::outcome) == std::ssize(listing.found);
      REQUIRE(listing.outcome != Errc::not_found);
      if (is_whole) REQUIRE(std::ranges::equal(listing.found, names, {}, &Found::name));
      for (const std::string& name : names) {
        REQUIRE(must(caller.ask(Look{{"/d/" + name}})).found.at(0).outcome != Errc::not_found);
      }
      const auto fates = caller.ask(Classify{"s0", {file}, true});
      REQUIRE((!fates || fates->fates == std::vector{Fate::committed}));
      if (is_whole) continue;
      ++noticed;
      // No change may paper over a gap.
      (void)caller.ask(Change{{directory_at("/d/aa"), directory_at("/d/d"), directory_at("/d/z")}});
      (void)caller.ask(Change{{removal_of("/d/aa"), removal_of("/d/d")}});
      const List::Reply later = must(caller.ask(List{at_path("/d")}));
      REQUIRE((later.has_gap == listing.has_gap && later.outcome == listing.outcome));
      if (listing.has_gap) REQUIRE_FALSE(caller.ask(Audit{}));
    }
  }
  CHECK(noticed > 300);
}

TEST_CASE_METHOD(Caller, "an upload that fails to begin, or is let go of while no commit works, is not held") {
  must(write(begin(), 0));
  disk_faults = 1000;
  CHECK_FALSE(ask(Change{{directory_at("/d")}}));
  must(ask(Renew{}));
  CHECK(error_of(ask(Allocate{striping})).code == Errc::system);
  server->work();
  CHECK(objects() == 1);

  disk_faults = 0;
  server->pass(std::chrono::seconds(3));
  CHECK(objects() == 0);
  for (const Table table : {Table::owned, Table::segments, Table::garbage}) CHECK(rows(table) == 0);
}

TEST_CASE_METHOD(Caller, "a committed upload is never called lost, even to a request that is not known as a repeat") {
  const ObjectId file = upload();
  restart();
  CHECK(commit(file) == Errc::exists);
}

TEST_CASE_METHOD(Caller, "a full keeper keeps few results, and does not guess whether a repeat was made") {
  disk.is_nearly_full = true;
  REQUIRE(edit(directory_at("/first"), 1) == Errc::ok);
  const SessionId first = session;
  server->pass(std::chrono::seconds(2));
  for (int count = 0; count < 300; ++count) {
    session = SessionId{runtime.random()};
    CHECK(edit(removal_of("/none")) == Errc::not_found);
  }
  session = first;
  CHECK(rows(Table::results) < 150);
  CHECK(error_of(ask(Change{{directory_at("/first")}}, 1)).code == Errc::unreachable);
}

TEST_CASE("damage to the keeper's own bookkeeping stops neither reading nor changes") {
  Caller first;
  REQUIRE(first.edit(directory_at("/d")) == Errc::ok);
  const Image sound = first.image();
  const char table = GENERATE('h', 'r', 'x');
  const std::string key = sound.rows.lower_bound(std::string(1, table))->first;
  // In the link, and in the checksum. A new epoch needs its place in the chain, so that link must hold.
  for (const std::size_t byte : {table == 'h' ? 4U : 0U, 4U}) {
    Caller caller(with_flipped_bit(sound, key, 8 * (key.size() + byte)));
    CHECK(must(caller.ask(List{})).found.size() == 1);
    CHECK(caller.edit(removal_of("/d")) == Errc::ok);
  }
}

TEST_CASE_METHOD(Caller, "the roster is read in pages") {
  for (int number = 100; number < 300; ++number) must(ask(Announce{{std::to_string(number), std::string(4096, 'a')}}));
  const Members::Reply page = must(ask(Members{}));
  const Members::Reply rest = must(ask(Members{page.members.back().name}));
  CHECK((page.more && !rest.more));
  CHECK(page.members.size() + rest.members.size() == 201);
}

TEST_CASE("two copies of a folder that both go on do not pass for each other") {
  const FolderId first{GENERATE(as<std::uint64_t>{}, 1, 0x1f83d9abfb41ffff, ~std::uint64_t{0})};
  const FolderId one = next_folder_id(first, 7);
  const FolderId other = next_folder_id(first, 9);
  for (const FolderId later : {first, one, other, next_folder_id(one, 0)}) {
    CHECK(continues(later, first));
    CHECK(continues(first, later) == (later == first));
  }
  CHECK_FALSE(continues(one, other));
  CHECK_FALSE(continues(other, one));
}
