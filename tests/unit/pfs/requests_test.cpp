// Requests that libpfs would not make, or not in this order.
#include <protocol/rules.hpp>
#include <random>
#include <support/process.hpp>

#include "caller.hpp"

using namespace test;

TEST_CASE_METHOD(Caller, "a repeated change gives its first result, and undoes no later one") {
  CHECK(edit(directory_at("/d"), 1) == Errc::ok);
  CHECK(edit({Action::remove, {}, "/d"}, 2) == Errc::ok);
  CHECK(edit(directory_at("/d")) == Errc::ok);
  restart();
  CHECK(edit(directory_at("/d"), 1) == Errc::ok);
  CHECK(edit({Action::remove, {}, "/d"}, 2) == Errc::ok);
  CHECK(edit(directory_at("/d")) == Errc::exists);
}

TEST_CASE_METHOD(Caller, "results that have expired are forgotten faster than new ones come") {
  using pfs::server::Table;
  const auto store = must(disk.backing().open_store(pfs::server::IfMissing::fail));
  pfs::server::Records records(must(store->begin(pfs::server::Store::Mode::write)));
  for (char key = 'a'; key <= 'j'; ++key) {
    records.put(Table::results, {&key, 1}, "");
    records.put(Table::expiry, std::string(sizeof(std::uint64_t), '\0') + key, "");
  }
  must(records.finish());
  for (const char* const path : {"/a", "/b", "/c"}) CHECK(edit(directory_at(path)) == Errc::ok);
  for (const Table table : {Table::results, Table::expiry}) {
    CHECK(std::ranges::count(image().rows, table, [](const auto& row) { return Table{row.first.front()}; }) == 3);
  }
}

TEST_CASE_METHOD(Caller, "a small file of any size around a page's reads back, and leaves no row behind") {
  const std::size_t size = GENERATE(1U, 1008U, 4080U, 4081U, 4096U, 5104U, 5105U, 8176U, 8177U, 65536U);
  const std::string text = seeded_text(size, size);
  const std::vector data(bytes_of(text).begin(), bytes_of(text).end());
  REQUIRE(edit({.path = "/f", .entry = {.size = size, .storage = {size, 0, crc32c(data)}, .contents = data}}) ==
          Errc::ok);
  CHECK((must(ask(Look{{"/f"}, true})).found.at(0).entry.contents == data));
  REQUIRE(edit({Action::remove, {}, "/f"}) == Errc::ok);
  CHECK(image().rows.begin()->first == "a");
}

TEST_CASE_METHOD(Caller, "when a shared commit fails, each request in it is tried alone") {
  disk_faults = 2;
  const auto failures = edit_together({directory_at("/lost"), directory_at("/kept")});
  CHECK(failures.at(0).has_value());
  CHECK_FALSE(failures.at(1).has_value());
  restart();
  CHECK(edit(directory_at("/lost")) == Errc::ok);
  CHECK(edit(directory_at("/kept")) == Errc::exists);
}

TEST_CASE_METHOD(Caller, "a directory that is put over another keeps what is in it") {
  const auto if_taken = GENERATE(pfs::IfTaken::replace, pfs::IfTaken::keep_mode);
  const auto with_mode = [&](std::uint32_t mode) {
    return Edit{Action::put, if_taken, "/d", "", {.kind = pfs::Kind::directory, .attributes = {mode}}};
  };
  CHECK(edit(with_mode(0700)) == Errc::ok);
  CHECK(edit(directory_at("/d/below")) == Errc::ok);
  CHECK(edit(with_mode(0755)) == Errc::ok);
  const auto found = must(ask(Look{{"/d", "/d/below"}})).found;
  CHECK(found.at(0).entry.attributes.mode == (if_taken == pfs::IfTaken::replace ? 0755 : 0700));
  CHECK(found.at(1).outcome == Errc::ok);
}

TEST_CASE_METHOD(Caller, "blocks may come in any order, and twice") {
  const FileId file = begin();
  std::uint64_t digest = must(write(file, 1));
  digest += must(write(file, 0));
  must(write(file, 1));
  must(ask(Seal{file, 2 * block_bytes, digest}));
  restart();
  must(ask(Seal{file, 2 * block_bytes, digest}));
  CHECK(must(ask(Read{file, 1, 1, 2 * block_bytes})).slots.bytes.size() == slot_bytes);
}

TEST_CASE_METHOD(Caller, "a seal needs every block, the right digest, and no restart") {
  const FileId file = begin();
  std::uint64_t digest = must(write(file, 1));
  SECTION("a gap") { CHECK(error_of(ask(Seal{file, 2 * block_bytes, digest})).code == Errc::upload_lost); }
  SECTION("a wrong digest") {
    must(write(file, 0));
    CHECK(error_of(ask(Seal{file, 2 * block_bytes, digest})).code == Errc::damaged);
  }
  SECTION("a restart") {
    restart();
    CHECK(error_of(write(file, 0, 1)).code == Errc::upload_lost);
    digest += must(write(file, 0));
    CHECK(error_of(ask(Seal{file, 2 * block_bytes, digest})).code == Errc::upload_lost);
  }
  CHECK(must(ask(Objects{})).objects.empty());
}

TEST_CASE_METHOD(Caller, "an upload that has been called an orphan can never be committed") {
  const FileId file = begin();
  CHECK(must(ask(Classify{{file}, true})).fates == std::vector{Fate::uploading});
  SECTION("its client has no link") { absent = {session}; }
  SECTION("its client has departed") { service->end_session(pfs::server::Lane::names, session); }
  SECTION("the keeper has restarted") { restart(); }
  CHECK(must(ask(Classify{{file}, true})).fates == std::vector{Fate::orphan});
  absent.clear();
  CHECK(commit(file) == Errc::upload_lost);
  const FileId next = begin();
  CHECK(next != file);
  CHECK(commit(next) == Errc::ok);
  CHECK(must(ask(Abort{next})).files.empty());
  CHECK(must(ask(Classify{{next}, true})).fates == std::vector{Fate::committed});
}

TEST_CASE_METHOD(Caller, "one client holds only so many uploads") {
  for (std::size_t count = 0; count < pfs::server::Keeper::max_uploads_per_session; ++count) must(write(begin(), 0));
  CHECK(error_of(ask(Begin{"/f", {"s0"}})).code == Errc::limit);
  CHECK(error_of(write(FileId{1}, 0)).code == Errc::limit);
  session = SessionId{2};
  must(write(begin(), 0));
  service->end_session(pfs::server::Lane::disk, SessionId{1});
  CHECK(must(ask(Objects{})).objects.size() == 1);
}

TEST_CASE_METHOD(Caller, "no path in a request means anything outside the namespace") {
  const std::string path = GENERATE(as<std::string>(), "", "x", "/..", "/../x", "/a/../../x", "//x", "/x/", "/.",
                                    std::string("/a\0b", 4), "/" + std::string(256, 'n'));
  const Image before = disk.after_power_loss([] { return true; });
  CHECK(error_of(ask(Look{{path}})).code == Errc::protocol);
  CHECK(error_of(ask(List{path})).code == Errc::protocol);
  CHECK(error_of(ask(Begin{path, {"s0"}})).code == Errc::protocol);
  CHECK(edit(directory_at(path)) == Errc::protocol);
  CHECK(edit({Action::rename, {}, "/x", path}) == Errc::protocol);
  CHECK(must(ask(List{"/"})).found.empty());
  const auto is_history = [](const auto& item) { return item.first.starts_with("history"); };
  Image after = image();
  std::erase_if(after.paths, is_history);
  CHECK((after.paths == before.paths));
}

TEST_CASE_METHOD(Caller, "numbers that are out of range are refused") {
  CHECK(error_of(write(FileId{5}, UINT64_MAX)).code == Errc::protocol);
  CHECK(error_of(ask(Write{})).code == Errc::protocol);
  CHECK(error_of(ask(Seal{FileId{5}, UINT64_MAX})).code == Errc::protocol);
  for (const Read& read :
       {Read{{}, 0, 0, 1}, Read{{}, 0, 9, 1 << 30}, Read{{}, 1, 1, 1}, Read{{}, UINT64_MAX, 2, UINT64_MAX}}) {
    CHECK(error_of(ask(read)).code == Errc::protocol);
  }
  CHECK(edit({.path = "/f", .entry = {.size = 5, .storage = {5}}}) == Errc::protocol);
}

TEST_CASE_METHOD(Caller, "mangled requests get a reply, and touch only the server's own names") {
  const FileId file = begin();
  const std::vector<std::pair<Op, std::vector<std::byte>>> sound{
      {Op::look, encode(Look{{"/d", "/d/e"}, true})},
      {Op::list, encode(List{"/d", "a", true})},
      {Op::begin, encode(Begin{"/d/f", {"s0", "s1"}})},
      {Op::change, encode(Change{{directory_at("/d"), directory_at("/d/e"), {Action::rename, {}, "/d/e", "/e"}}})},
      {Op::classify, encode(Classify{{file}, true})},
      {Op::seal, encode(Seal{file, 1, 2})},
      {Op::read, encode(Read{file, 0, 1, 1})},
      {Op::discard, encode(Discard{{file}, {Epoch{7}, 1}})},
      {Op::witness, encode(Witness{{Epoch{7}, 2}, {{Epoch{8}, 1}}})},
      {Op::abort, encode(Abort{file})},
      {Op::enrol, encode(Enrol{{.name = "s1", .folder = FolderId{3}}})},
      {Op::confirm, encode(Confirm{{{Epoch{7}, 2}}, Confirm::Purpose::accept})},
      {Op::audit, encode(Audit{"e"})},
      {Op::objects, encode(Objects{})}};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    auto [op, body] = sound[random() % sound.size()];
    body[random() % body.size()] = static_cast<std::byte>(random());
    if (random() % 8 == 0) body.resize(random() % (2 * body.size()));
    const auto reply = open_reply(op, send(op, body));
    REQUIRE((reply || !reply.error().message.ends_with("in transit")));
  }
  for (const auto& [path, contents] : disk.after_power_loss([] { return true; }).paths) {
    CHECK_THAT(path, Catch::Matches("identity|incoming|objects|history(/[0-9a-f]{16}-[0-9a-f]{16})?"));
  }
}

TEST_CASE("every bit of a request and of a reply is checked") {
  const auto body = encode(List{"/some/where", "after"});
  auto request = encode_request({Op::list, {1, 2}, FileSystemId{3}, "s0"}, body);
  std::vector<std::byte> reply(1024);
  reply.resize(encode_reply<Classify>(Classify::Reply{{Fate::orphan}}, reply));
  const auto is_accepted = [&] {
    const auto decoded = decode_request(request);
    return decoded && check_body(decoded->header, decoded->attached) && decode_reply<Classify>(reply);
  };
  REQUIRE(is_accepted());
  for (std::vector<std::byte>* const message : {&request, &reply}) {
    for (std::size_t bit = 0; bit < 8 * message->size(); ++bit) {
      const auto flip = [&] { (*message)[bit / 8] ^= std::byte{1} << (bit % 8); };
      flip();
      REQUIRE_FALSE(is_accepted());
      flip();
    }
  }
  request[4] = std::byte{1};
  CHECK_THAT(error_of(decode_request(request)).message, Catch::Contains("client speaks version 1"));
  reply[4] = std::byte{1};
  CHECK_THAT(error_of(decode_reply<Classify>(reply)).message, Catch::Contains("server speaks version 1"));
}

TEST_CASE("a client accepts no listing that could lead out of a directory") {
  const auto is_accepted = [](const std::vector<std::string>& names) {
    List::Reply listing;
    for (const std::string& name : names) listing.found.push_back({Errc::ok, {.name = name}});
    std::vector<std::byte> reply(4096);
    reply.resize(encode_reply<List>(listing, reply));
    return static_cast<bool>(decode_reply<List>(reply));
  };
  CHECK(is_accepted({"...", "a", "b"}));
  for (const char* const name : {"", ".", "..", "../x", "/etc/passwd", "a/b"}) CHECK_FALSE(is_accepted({name}));
  CHECK_FALSE(is_accepted({std::string("..\0x", 4)}));
  CHECK_FALSE(is_accepted({"twice", "twice"}));
}

TEST_CASE("an error code from a newer server reads as a system error, with its text") {
  std::vector<std::byte> reply(4096);
  reply.resize(encode_failure({static_cast<Errc>(200), "over quota"}, reply));
  const auto failure = decode_reply<Change>(reply);
  REQUIRE_FALSE(failure);
  CHECK(failure.error().code == Errc::system);
  CHECK(failure.error().message == "over quota");

  Change::Reply refused;
  refused.outcomes = {static_cast<Errc>(200)};
  reply.resize(4096);
  reply.resize(encode_reply<Change>(refused, reply));
  CHECK(refusal(must(decode_reply<Change>(reply)).outcomes.at(0), "/f").code == Errc::system);
}
