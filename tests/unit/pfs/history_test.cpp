// A namespace that has gone back in time, or has lost a bit.
#include <set>

#include "caller.hpp"

using namespace test;

namespace {

/// Uploads a block and names it /f. Returns its id.
FileId upload(Caller& caller) {
  const Begin::Reply begun = must(caller.ask(Begin{"/f", {"s0"}}));
  const std::uint64_t digest = must(caller.write(begun.file, 0)) + must(caller.write(begun.file, 1));
  must(caller.ask(Seal{begun.file, 2 * block_bytes, digest, begun.garbage.position}));
  REQUIRE(caller.commit(begun.file) == Errc::ok);
  return begun.file;
}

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
  std::set<FileId> ids{first.begin()};
  const Image backup = first.image();
  ids.insert(first.begin());
  for (int restores = 0; restores < 20; ++restores) {
    Caller restored(backup);
    for (int count = 0; count < 5; ++count) CHECK(ids.insert(restored.begin()).second);
  }
}

TEST_CASE_METHOD(Caller, "a sealed object takes no other bytes, and no seal for them") {
  const FileId file = begin();
  const std::uint64_t digest = must(write(file, 0));
  must(ask(Seal{file, block_bytes, digest}));
  if (GENERATE(false, true)) restart();
  CHECK(error_of(write(file, 0)).code == Errc::exists);
  CHECK(error_of(ask(Seal{file, block_bytes, digest + 1})).code == Errc::exists);
  must(ask(Seal{file, block_bytes, digest}));
}

TEST_CASE("a server removes nothing for a namespace that lacks what it remembers") {
  Caller first;
  upload(first);
  Image mixed = first.image();
  if (GENERATE(false, true)) first.restart();
  const FileId newer = upload(first);
  mixed.paths = first.image().paths;

  Caller stale(mixed);
  CHECK(error_of(stale.ask(List{"/"})).code == Errc::stale);
  CHECK(error_of(stale.ask(Classify{{newer}, true})).code == Errc::stale);
  CHECK(error_of(stale.ask(Discard{{newer}, {Epoch{7}, 1}})).code == Errc::stale);
  const auto remembered = must(stale.ask(Witness{})).positions;
  CHECK(error_of(stale.ask(Confirm{remembered, Confirm::Purpose::advance})).code == Errc::stale);
  CHECK(must(stale.ask(Objects{})).objects.size() == 2);

  const Position accepted = must(stale.ask(Confirm{remembered, Confirm::Purpose::accept}));
  CHECK(must(stale.ask(Witness{accepted, remembered})).positions.size() == 1);
  stale.restart();
  CHECK(must(stale.ask(Classify{{newer}})).fates == std::vector{Fate::orphan});
  must(stale.ask(Discard{{newer}, accepted}));
  CHECK(must(stale.ask(Objects{})).objects.size() == 1);
}

TEST_CASE_METHOD(Caller, "a server that has heard of more since a confirmation goes on remembering it") {
  must(ask(Witness{{Epoch{7}, 5}}));
  CHECK(must(ask(Witness{{Epoch{8}, 1}, {{Epoch{7}, 4}}})).positions.size() == 2);
  CHECK(must(ask(Witness{{Epoch{8}, 1}, {{Epoch{7}, 5}}})).positions.size() == 1);
}

TEST_CASE("whichever record loses a bit, no name is hidden and no file's objects are called orphans") {
  Caller first;
  const FileId file = upload(first);
  const std::vector<std::string> names{"a", "b", "c", "e"};
  REQUIRE(first.edit(directory_at("/d")) == Errc::ok);
  for (const std::string& name : names) REQUIRE(first.edit(directory_at("/d/" + name)) == Errc::ok);
  const Image sound = first.image();

  std::size_t noticed = 0;
  for (const auto& [key, value] : sound.rows) {
    if (key.front() != 'e' && key.front() != 's') continue;
    // Every bit of the key, and some of each field of the value.
    for (std::size_t bit = 0; bit < 8 * (key.size() + value.size()); bit += bit < 8 * key.size() ? 1U : 29U) {
      CAPTURE(key, bit);
      const Image image = with_flipped_bit(sound, key, bit);
      ModelDisk probe(image);
      if (!pfs::server::Service::open({}, {"s0"}, probe.backing())) continue;
      Caller caller(image);
      const List::Reply listing = must(caller.ask(List{"/d"}));
      const bool is_whole = listing.outcome == Errc::ok && !listing.has_gap &&
                            std::ranges::count(listing.found, Errc::ok, &Found::outcome) == std::ssize(listing.found);
      REQUIRE(listing.outcome != Errc::not_found);
      if (is_whole)
        REQUIRE(std::ranges::equal(listing.found, names, {}, [](const Found& one) { return one.entry.name; }));
      for (const std::string& name : names) {
        REQUIRE(must(caller.ask(Look{{"/d/" + name}})).found.at(0).outcome != Errc::not_found);
      }
      const auto fates = caller.ask(Classify{{file}, true});
      REQUIRE((!fates || fates->fates == std::vector{Fate::committed}));
      if (is_whole) continue;
      ++noticed;
      // No change may paper over a gap.
      (void)caller.ask(Change{{directory_at("/d/aa"), directory_at("/d/d"), directory_at("/d/z")}});
      (void)caller.ask(Change{{{Action::remove, {}, "/d/aa"}, {Action::remove, {}, "/d/d"}}});
      const List::Reply later = must(caller.ask(List{"/d"}));
      REQUIRE((later.has_gap == listing.has_gap && later.outcome == listing.outcome));
      if (listing.has_gap) REQUIRE_FALSE(caller.ask(Audit{}));
    }
  }
  CHECK(noticed > 300);
}

TEST_CASE_METHOD(Caller, "an upload that fails to begin, or is aborted while no commit works, is not held") {
  for (std::size_t count = 0; count < 2 * pfs::server::Keeper::max_uploads_per_session; ++count) {
    disk_faults = 0;
    const FileId file = begin();
    disk_faults = 100;
    CHECK_FALSE(ask(Change{{directory_at("/d")}}));
    CHECK(must(ask(Abort{file})).files.empty());
    CHECK(error_of(ask(Begin{"/f", {"s0"}})).code == Errc::system);
  }
  disk_faults = 0;
  CHECK(must(ask(Begin{"/f", {"s0"}})).garbage.files.size() == 1);
}

TEST_CASE_METHOD(Caller, "a committed upload is never called lost, even to a request that is not known as a repeat") {
  const FileId file = upload(*this);
  restart();
  CHECK(commit(file) == Errc::exists);
}

TEST_CASE_METHOD(Caller, "a full keeper keeps few results, and does not guess whether a repeat was made") {
  disk.is_nearly_full = true;
  REQUIRE(edit(directory_at("/first"), 1) == Errc::ok);
  for (int count = 0; count < 300; ++count) CHECK(edit({Action::remove, {}, "/none"}) == Errc::not_found);
  CHECK(std::ranges::count(image().rows, 'r', [](const auto& row) { return row.first.front(); }) < 150);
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
    (void)caller.ask(Hello{});  // So that its next request is not taken for the first caller's.
    CHECK(must(caller.ask(List{"/"})).found.size() == 1);
    CHECK(caller.edit({Action::remove, {}, "/d"}) == Errc::ok);
  }
}

TEST_CASE_METHOD(Caller, "the roster is read in pages") {
  const std::string longest(60, 'n');
  for (std::uint64_t number = 100; number < 400; ++number) {
    must(ask(Enrol{{.name = longest + std::to_string(number), .folder = FolderId{number}}}));
  }
  const Members::Reply page = must(ask(Members{}));
  const Members::Reply rest = must(ask(Members{page.members.back().name}));
  CHECK((page.more && !rest.more));
  CHECK(page.members.size() + rest.members.size() == 301);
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
