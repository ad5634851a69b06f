// Requests that libpfs would not make, or not in this order.
#include <deque>
#include <protocol/rules.hpp>
#include <random>
#include <support/process.hpp>

#include "model_disk.hpp"
#include "servers.hpp"

using namespace test;
using namespace pfs::protocol;
using pfs::Errc;
using pfs::FileId;
using pfs::server::SessionId;

namespace {

class Caller {
 public:
  Caller() {
    restart();
    file_system_ = must(ask(Join{})).file_system;
  }

  void restart() { service = must(pfs::server::Service::open({}, {"s0"}, disk.backing())); }

  ConstBytes send(Op op, ConstBytes body, std::uint64_t serial = 0) {
    const auto message = encode_request({op, {1, serial > 0 ? serial : ++serial_}, file_system_}, body);
    pfs::server::Exchange exchange{session, must(decode_request(message)).header, body, room_, absent};
    service->serve(std::array{&exchange});
    return std::span(room_).first(exchange.reply_bytes);
  }

  template <class Message>
  pfs::Result<typename Message::Reply> ask(const Message& request, std::uint64_t serial = 0) {
    return decode_reply<Message>(send(Message::op, encode(request), serial));
  }

  Errc edit(const Edit& one, std::uint64_t serial = 0) { return must(ask(Change{{one}}, serial)).outcomes.front(); }

  /// Writes one full block, and returns its term of the digest.
  pfs::Result<std::uint64_t> write(FileId file, std::uint64_t block, std::uint64_t confirmed = 0) {
    std::vector<std::byte> slot(slot_bytes, std::byte{7});
    const std::uint64_t term = close_slot({file, 0, block}, slot);
    TRY(ask(Write{{file, 0, block}, confirmed, {slot}}));
    return term;
  }

  FileId begin(const std::string& path = "/f") { return must(ask(Begin{path, {"s0"}})).file; }

  Errc commit(FileId file) {
    return edit({Action::put,
                 pfs::IfTaken::replace,
                 "/f",
                 "",
                 {.id = file, .size = 2 * block_bytes, .storage = {2 * block_bytes, 0, 0, {4096, {"s0"}}}}});
  }

  /// Serves each edit as a request of its own, and all in one commit. Returns what each request failed with.
  std::vector<std::optional<pfs::Error>> edit_together(const std::vector<Edit>& edits) {
    std::deque<std::vector<std::byte>> buffers;
    std::deque<pfs::server::Exchange> exchanges;
    std::vector<pfs::server::Exchange*> group;
    for (const Edit& one : edits) {
      const ConstBytes body = buffers.emplace_back(encode(Change{{one}}));
      const Header header =
          must(decode_request(encode_request({Op::change, {1, ++serial_}, file_system_}, body))).header;
      exchanges.push_back({session, header, body, buffers.emplace_back(buffer_bytes)});
      group.push_back(&exchanges.back());
    }
    service->serve(group);
    std::vector<std::optional<pfs::Error>> failures;
    std::ranges::transform(exchanges, std::back_inserter(failures), &pfs::server::Exchange::failure);
    return failures;
  }

  int disk_faults = 0;  ///< So many of the next changes and syncs fail.
  ModelDisk disk{{}, [this] { return disk_faults-- > 0; }};
  std::unique_ptr<pfs::server::Service> service;
  SessionId session{1};
  std::vector<SessionId> absent;

 private:
  FileSystemId file_system_{};
  std::uint64_t serial_ = 1000;
  std::vector<std::byte> room_ = std::vector<std::byte>(buffer_bytes);
};

Edit directory_at(const std::string& path) { return {.path = path, .entry = {.kind = pfs::Kind::directory}}; }

}  // namespace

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
  const auto transaction = must(store->begin(pfs::server::Store::Mode::write));
  for (char key = 'a'; key <= 'j'; ++key) {
    transaction->put(Table::results, {&key, 1}, "");
    transaction->put(Table::expiry, std::string(sizeof(std::uint64_t), '\0') + key, "");
  }
  must(transaction->finish());
  for (const char* const path : {"/a", "/b", "/c"}) CHECK(edit(directory_at(path)) == Errc::ok);
  const Image image = disk.after_power_loss([] { return false; });
  for (const Table table : {Table::results, Table::expiry}) {
    CHECK(image.tables.at(static_cast<std::size_t>(table)).size() == 3);
  }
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

TEST_CASE_METHOD(Caller, "a seal needs every block, the right digest, and no restart") {
  const FileId file = begin();
  std::uint64_t digest = must(write(file, 1));
  SECTION("blocks may come in any order, and twice") {
    digest += must(write(file, 0));
    must(write(file, 1));
    must(ask(Seal{file, 2 * block_bytes, digest}));
    restart();
    must(ask(Seal{file, 2 * block_bytes, digest}));
    CHECK(must(ask(Read{file, 1, 1, 2 * block_bytes})).slots.bytes.size() == slot_bytes);
    return;
  }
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
  CHECK(next > file);
  CHECK(commit(next) == Errc::ok);
  CHECK(must(ask(Change{{{.action = Action::abort, .entry = {.id = next}}}})).garbage.empty());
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
  CHECK((disk.after_power_loss([] { return true; }).paths == before.paths));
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
      {Op::discard, encode(Discard{{file}})},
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
    CHECK_THAT(path, Catch::Matches("identity|incoming|objects"));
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
  request[4] = std::byte{2};
  CHECK_THAT(error_of(decode_request(request)).message, Catch::Contains("client speaks version 2"));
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
