// Requests that libpfs would not make, or not in this order.
#include <client/src/change.hpp>
#include <protocol/rules.hpp>
#include <random>
#include <support/process.hpp>

#include "caller.hpp"

using namespace test;

TEST_CASE_METHOD(Caller, "a repeated change gives its first result, and undoes no later one") {
  const auto awaiting = [&](const Edit& one, std::vector<Serial> awaited, std::uint64_t serial) {
    return must(ask(Change{{one}, std::move(awaited)}, serial)).outcomes.front();
  };
  CHECK(edit(directory_at("/d"), 1) == Errc::ok);
  CHECK(awaiting(removal_of("/d"), {Serial{1}}, 2) == Errc::ok);
  CHECK(awaiting(directory_at("/d"), {Serial{1}, Serial{2}}, 3) == Errc::ok);
  restart();
  CHECK(edit(directory_at("/d"), 1) == Errc::ok);
  CHECK(edit(removal_of("/d"), 2) == Errc::ok);
  CHECK(edit(directory_at("/d")) == Errc::exists);
  CHECK(edit(removal_of("/d"), 2) == Errc::cancelled);
  CHECK(edit(directory_at("/d")) == Errc::exists);
}

TEST_CASE_METHOD(Caller, "a change that has been overtaken is made only if it is still awaited") {
  CHECK(must(ask(Change{{directory_at("/c")}, {Serial{1}}}, 3)).outcomes.front() == Errc::ok);
  CHECK(edit(directory_at("/b"), 2) == Errc::cancelled);
  CHECK(edit(directory_at("/a"), 1) == Errc::ok);
  CHECK(edit(directory_at("/a"), 1) == Errc::ok);
  CHECK(must(ask(List{})).found.size() == 2);
}

TEST_CASE_METHOD(Caller, "a session's results take no more room as it goes on") {
  REQUIRE(edit(directory_at("/d")) == Errc::ok);
  const auto bytes = [&] { return image().rows.lower_bound("r")->second.size(); };
  const std::size_t first = bytes();
  for (int count = 0; count < 100; ++count) REQUIRE(edit(directory_at("/d")) == Errc::exists);
  CHECK((bytes() == first && rows(Table::results) == 1 && rows(Table::expiry) == 1));
}

TEST_CASE_METHOD(Caller, "a new keeper whose clock is far ahead repeats no change") {
  const SessionId first = session;
  REQUIRE(edit(directory_at("/d"), 1) == Errc::ok);
  runtime.skew = std::chrono::hours(9);
  restart();
  session = SessionId{runtime.random()};
  REQUIRE(edit(removal_of("/d")) == Errc::ok);
  session = first;
  CHECK(edit(directory_at("/d"), 1) == Errc::ok);
  CHECK(must(ask(List{})).found.empty());
}

TEST_CASE_METHOD(Caller, "results that have expired are forgotten faster than new ones come") {
  const auto store = must(disk.backing().open_store(pfs::server::IfMissing::fail));
  must(store->transact(pfs::server::Store::Mode::write, [](pfs::server::Transaction& transaction) {
    pfs::server::Records records(transaction);
    for (char key = 'a'; key <= 'j'; ++key) {
      records.put(Table::results, {&key, 1}, "");
      records.put(Table::expiry, std::string(sizeof(std::uint64_t), '\0') + key, "");
    }
    return records.check();
  }));
  runtime.sleep(longest_retry);
  for (const char* const path : {"/a", "/b", "/c"}) {
    session = SessionId{runtime.random()};
    CHECK(edit(directory_at(path)) == Errc::ok);
  }
  for (const Table table : {Table::results, Table::expiry}) CHECK(rows(table) == 3);
}

TEST_CASE_METHOD(Caller, "a small file of any size around a page's reads back, and leaves no row behind") {
  const std::size_t size = GENERATE(1U, 1008U, 4080U, 4081U, 4096U, 5104U, 5105U, 8176U, 8177U, 65536U);
  const std::string text = seeded_text(size, size);
  const std::vector data(bytes_of(text).begin(), bytes_of(text).end());
  const NewData contents{{}, size, data, {Extent{0, size}}};
  REQUIRE(edit(edit_at("/f", Make{.striping = striping, .data = contents, .size = size})) == Errc::ok);
  CHECK((must(ask(Look{{"/f"}, true})).found.at(0).contents == data));
  REQUIRE(edit(removal_of("/f")) == Errc::ok);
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
    return edit_at("/d", Make{pfs::Kind::directory, if_taken, {mode}});
  };
  CHECK(edit(with_mode(0700)) == Errc::ok);
  CHECK(edit(directory_at("/d/below")) == Errc::ok);
  CHECK(edit(with_mode(0755)) == Errc::ok);
  const auto found = must(ask(Look{{"/d", "/d/below"}})).found;
  CHECK(found.at(0).node.attributes.mode == (if_taken == pfs::IfTaken::replace ? 0755 : 0700));
  CHECK(found.at(1).outcome == Errc::ok);
}

TEST_CASE_METHOD(Caller, "blocks may come in any order, and twice") {
  const ObjectId file = begin();
  std::uint64_t digest = must(write(file, 1));
  digest += must(write(file, 0));
  must(write(file, 1));
  must(ask(Seal{file, 2 * block_bytes, digest}));
  restart();
  must(ask(Seal{file, 2 * block_bytes, digest}));
  CHECK(must(ask(Read{{file, 0, 2 * block_bytes, block_bytes, block_bytes}})).slots.bytes.size() == slot_bytes);
}

TEST_CASE_METHOD(Caller, "a seal needs every block, the right digest, and no restart") {
  const ObjectId file = begin();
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
  CHECK(objects() == 0);
}

TEST_CASE_METHOD(Caller, "an upload that has been collected can never be committed") {
  const ObjectId object = begin();
  must(write(object, 0));
  CHECK(fate_of(object) == Fate::uploading);
  SECTION("its client has let go of it") {
    must(ask(Renew{}));
    server->work();
  }
  SECTION("its lease has run out") { server->pass(past_lease); }
  SECTION("its client has not come back since the keeper restarted") {
    restart();
    server->pass(past_lease);
  }
  CHECK(objects() == 0);
  CHECK(commit(object) == Errc::upload_lost);

  const ObjectId next = upload();
  CHECK(next != object);
  must(ask(Renew{}));
  server->pass(past_lease);
  CHECK(fate_of(next) == Fate::committed);
  CHECK(objects() == 1);
}

TEST_CASE_METHOD(Caller, "an upload that is renewed outlives a restart of the keeper, for its own session alone") {
  const ObjectId object = begin();
  restart();
  for (int round = 0; round < 3; ++round) {
    server->pass(LoneServer::lease_term / 2);
    must(ask(Renew{{held_id(object.segment)}}));
  }
  const SessionId owner = std::exchange(session, SessionId{2});
  CHECK(commit(object) == Errc::upload_lost);
  session = owner;
  CHECK(commit(object) == Errc::ok);
}

TEST_CASE_METHOD(Caller, "a write or a seal that comes after its object was removed is refused") {
  const ObjectId object = begin();
  std::uint64_t digest = 0;
  const int steps_before = GENERATE(0, 1, 2);
  if (steps_before > 0) digest = must(write(object, 0));
  if (steps_before > 1) must(ask(Seal{object, block_bytes, digest}));
  must(ask(Renew{}));
  server->work();

  const Permit old_permit = permit;
  if (GENERATE(false, true)) restart();
  permit = old_permit;
  CHECK(error_of(write(object, 0)).code == Errc::upload_lost);
  CHECK(error_of(ask(Seal{object, block_bytes, digest})).code == Errc::upload_lost);
  CHECK(objects() == 0);
}

TEST_CASE("a server that has forgotten a removal refuses every permit from before it") {
  pfs::server::Removals removals(7);
  const auto object = [](std::uint64_t number) { return ObjectId{SegmentId{number}, 1}; };
  const Permit before = removals.permit();
  removals.add(object(1));
  const Permit after = removals.permit();
  for (std::size_t number = 2; number <= pfs::server::Removals::max_remembered; ++number) removals.add(object(number));
  CHECK(removals.allows(object(0), before));
  CHECK(removals.allows({SegmentId{1}, 2}, before));
  CHECK_FALSE(removals.allows(object(1), before));

  removals.add(object(UINT64_MAX));
  CHECK_FALSE(removals.allows(object(1), before));
  CHECK(removals.allows(object(0), after));
  CHECK_FALSE(removals.allows(object(2), after));
}

namespace {

/// Fails the first change as a silent server would, and keeps it for the test to deliver.
struct Delaying final : pfs::rpc::Transport {
  Delaying(LoneServer& server, std::vector<std::byte>& kept) : direct(server.hub), delayed(kept) {}

  void send(pfs::rpc::CallPtr call) override {
    if (call->op != Op::change || !delayed.empty()) return direct.send(std::move(call));
    delayed = call->message;
    call->settle(pfs::Error{Errc::unreachable, "no answer"});
  }
  void interrupt() override {}
  std::vector<bmi::RailCounters> rails() override { return {}; }

  pfs::server::OwnTransport direct;
  std::vector<std::byte>& delayed;
};

}  // namespace

TEST_CASE_METHOD(Caller, "a change that its client has given up cannot land after a later one") {
  std::vector<std::byte> delayed;
  {
    pfs::client::Connection connection(server->config, {}, runtime, std::make_unique<Delaying>(*server, delayed));
    CHECK(error_of(pfs::client::make_edit(connection, removal_of("/d"), "/d")).code == Errc::unreachable);
    must(pfs::client::make_edit(connection, directory_at("/d"), "/d"));
  }
  if (GENERATE(false, true)) restart();
  const Request late = must(decode_request(delayed));
  CHECK(must(decode_reply<Change>(server->send(late.header, late.attached))).outcomes.at(0) == Errc::cancelled);
  CHECK(must(ask(Look{{"/d"}})).found.at(0).outcome == Errc::ok);
}

TEST_CASE_METHOD(Caller, "one client writes only so many objects at once, and they go when it does") {
  for (std::size_t count = 1; count <= pfs::server::Objects::max_unsealed_per_connection; ++count) {
    must(write({SegmentId{count}, 1}, 0, 0, 1));
  }
  const ObjectId one_more = begin();
  CHECK(error_of(write(one_more, 0)).code == Errc::limit);
  const SessionId first = std::exchange(session, SessionId{2});
  must(write(one_more, 0));
  server->service->end_connection(static_cast<pfs::server::ConnectionId>(first));
  CHECK(objects() == 1);
}

TEST_CASE_METHOD(Caller, "no path in a request means anything outside the namespace") {
  const std::string path = GENERATE(as<std::string>(), "x", "/..", "/../x", "/a/../../x", "//x", "/x/", "/.",
                                    std::string("/a\0b", 4), "/" + std::string(256, 'n'));
  Image before = image();
  CHECK(error_of(ask(Look{{path}})).code == Errc::protocol);
  CHECK(error_of(ask(List{at_path(path)})).code == Errc::protocol);
  CHECK(error_of(ask(Allocate{.striping = striping, .name = at_path(path)})).code == Errc::protocol);
  CHECK(error_of(ask(Draft{at_path(path), striping})).code == Errc::protocol);
  CHECK(error_of(ask(GetExtendedAttributes{at_path(path)})).code == Errc::protocol);
  CHECK(edit(directory_at(path)) == Errc::protocol);
  CHECK(edit(edit_at("/x", Rename{at_path(path)})) == Errc::protocol);
  CHECK(edit(edit_at("/x", HardLink{at_path(path)})) == Errc::protocol);
  CHECK(must(ask(List{})).found.empty());
  const auto is_history = [](const auto& item) { return item.first.starts_with("history"); };
  Image after = image();
  std::erase_if(before.paths, is_history);
  std::erase_if(after.paths, is_history);
  CHECK((after.paths == before.paths));
}

TEST_CASE_METHOD(Caller, "numbers that are out of range are refused") {
  CHECK(error_of(write({}, UINT64_MAX)).code == Errc::protocol);
  CHECK(error_of(ask(Write{})).code == Errc::protocol);
  CHECK(error_of(ask(Seal{{}, UINT64_MAX})).code == Errc::protocol);
  for (const ObjectRange& range : {ObjectRange{{}, 0, 1, 0, 0}, ObjectRange{{}, 0, 1 << 30, 0, 1 << 29},
                                   ObjectRange{{}, 0, 1, 1, 1}, ObjectRange{{}, 0, UINT64_MAX, UINT64_MAX - 1, 2}}) {
    CHECK(error_of(ask(Read{range})).code == Errc::protocol);
    CHECK(error_of(ask(Digest{range})).code == Errc::protocol);
  }
  CHECK(error_of(ask(Read{{{}, 0, 1 << 30, 1, chunk_bytes}})).code == Errc::protocol);
  CHECK(error_of(ask(Map{root_id, 2, 1})).code == Errc::protocol);
  CHECK(error_of(ask(Renew{std::vector<HeldId>(max_holds + 1)})).code == Errc::protocol);
  CHECK(error_of(ask(Allocate{})).code == Errc::protocol);

  const std::vector<std::byte> five(5);
  for (const NewData& data :
       {NewData{{}, 5, {}, {Extent{0, 5}}}, NewData{{}, 5, five, {}}, NewData{{}, 5, five, {Extent{0, 5, {}, 1}}},
        NewData{{}, 5, five, {Extent{pfs::max_file_bytes, 5}}}, NewData{{}, 5, five, {Extent{0, 2, {}, 0, 2, 1, 2}}},
        NewData{{}, 5, five, {Extent{0, 1, {}, 0, 3, std::uint64_t{1} << 63U, 1}}}}) {
    CHECK(edit(edit_at("/f", Make{.striping = striping, .data = data, .size = 5})) == Errc::protocol);
  }
}

TEST_CASE_METHOD(Caller, "mangled requests get a reply, and touch only the server's own names") {
  const ObjectId file = begin();
  const ObjectRange range{upload(), 0, 2 * block_bytes, 5, 100};
  const FileId id = must(ask(Look{{"/f"}})).found.at(0).node.id;
  const NewData data{{}, 2, {std::byte{1}, std::byte{2}}, {Extent{9, 1, {}, 0, 2, 7, 1}}};
  const SetExtendedAttributes extended{{}, {{"name", "value"}}};
  const auto body_of = []<class Message>(const Message& request) { return std::pair(Message::op, encode(request)); };
  const std::vector sound{
      body_of(Look{{"/d", "/d/e"}, true}),
      body_of(List{at_path("/d"), "a", true}),
      body_of(Map{id, 0, 1000000, true}),
      body_of(Peek{file.segment, 0, 1}),
      body_of(GetExtendedAttributes{at_path("/f")}),
      body_of(Allocate{striping, 1, {"s0"}, {"s1"}, {"s2"}, at_path("/d/f")}),
      body_of(Draft{at_path("/g"), striping, true}),
      body_of(Change{{directory_at("/d"), directory_at("/d/e"), edit_at("/d/e", Rename{at_path("/e")})}}),
      body_of(Change{{edit_of(id, Splice{data}), edit_of(id, Punch{5, 5}), edit_of(id, Resize{99999})}}),
      body_of(Change{{edit_at("/h", HardLink{at_path("/f")}), edit_at("/h", extended), removal_of("/h")}, {Serial{1}}}),
      body_of(Renew{{held_id(id)}, {Serial{1}}}),
      body_of(Classify{"s0", {file}, true}),
      body_of(Seal{file, 1, 2}),
      body_of(Read{range}),
      body_of(Digest{range}),
      body_of(Complain{range}),
      body_of(Discard{{file}, {Epoch{7}, 1}}),
      body_of(Witness{{Epoch{7}, 2}}),
      body_of(Survey{{Epoch{7}, 2}, {{Epoch{8}, 1}}}),
      body_of(Announce{{"s1", "nowhere"}}),
      body_of(Administer{Administer::Task::give_up, "s1"}),
      body_of(Audit{"e"}),
      body_of(Objects{})};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    auto [op, body] = sound[random() % sound.size()];
    body[random() % body.size()] = static_cast<std::byte>(random());
    if (random() % 8 == 0) body.resize(random() % (2 * body.size()));
    const auto reply = open_reply(op, send(op, body));
    REQUIRE((reply || !reply.error().message.ends_with("in transit")));
  }
  for (const auto& [path, contents] : disk.after_power_loss([] { return true; }).paths) {
    CHECK_THAT(path,
               Catch::Matches(
                   "identity|incoming|objects(/[0-9a-f]{2}(/[0-9a-f]{16}-1)?)?|history(/[0-9a-f]{16}-[0-9a-f]{16})?"));
  }
}

TEST_CASE("every bit of a request and of a reply is checked") {
  const auto body = encode(List{at_path("/some/where"), "after"});
  auto request = encode_request({Op::list, {SessionId{1}, Serial{2}}, FileSystemId{3}, "s0"}, {body, {}});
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
    for (const std::string& name : names) listing.found.push_back({Errc::ok, name, {.kind = pfs::Kind::directory}});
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
