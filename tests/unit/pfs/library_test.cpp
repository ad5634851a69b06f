// libpfs, against real storage.
#include <random>
#include <support/process.hpp>

#include "servers.hpp"

using namespace test;
using pfs::Errc;

TEST_CASE_METHOD(FileSystem, "any range of any file reads as it was written") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    const auto up_to = [&](std::uint64_t bits) { return random() % (std::uint64_t{2} << (random() % bits)); };
    std::uint64_t reported = 0;
    pfs::Writer writer = must(client.create("f", {.strip_bytes = static_cast<std::uint32_t>(512 + up_to(20)),
                                                  .servers = random() % 4,
                                                  .progress = [&](std::uint64_t bytes) { reported += bytes; }}));
    std::string expected;
    for (std::uint64_t pieces = random() % 20; pieces > 0; --pieces) {
      const bool is_hole = random() % 3 == 0;
      const std::string piece = is_hole ? std::string(up_to(20), '\0') : seeded_text(up_to(20), random());
      must(is_hole ? writer.skip(piece.size()) : writer.write(pfs::protocol::bytes_of(piece)));
      expected += piece;
    }
    must(writer.commit());
    CHECK(reported == expected.size());
    CHECK((must(get(client, "/f")) == expected));
    pfs::Reader reader = must(client.read("/f", must(client.stat("/f"))));
    for (int range = 0; range < 10; ++range) {
      const std::uint64_t offset = random() % (expected.size() + 2);
      std::string room(up_to(20), '\1');
      const std::string wanted = expected.substr(std::min(offset, expected.size()), room.size());
      room.resize(must(reader.read(offset, std::as_writable_bytes(std::span(room)))));
      CHECK((room == wanted));
    }
  }
}

TEST_CASE_METHOD(FileSystem, "a file that is replaced before it is opened gives an error, never other bytes") {
  const std::size_t size = GENERATE(100U, 200000U);
  must(put(client, "/f", seeded_text(size, 1)));
  const pfs::Entry first = must(client.stat("/f"));
  pfs::Client other = servers.client();
  must(GENERATE(true, false) ? put(other, "/f", seeded_text(size, 2)) : other.remove("/f"));
  other = servers.client();  // Its end waits until the old objects are gone.
  auto reader = client.read("/f", first);
  CHECK((reader ? error_of(reader->next()) : reader.error()).code == Errc::changed);
}

TEST_CASE_METHOD(FileSystem, "a writer that is dropped or misused leaves nothing") {
  {
    pfs::Writer writer = must(client.create("/f"));
    must(writer.write(pfs::protocol::bytes_of(seeded_text(3 << 20, 1))));
    CHECK(error_of(writer.advance(must(writer.room()).size() + 1)).code == Errc::invalid_argument);
    CHECK(error_of(writer.commit()).code == Errc::invalid_argument);
  }
  CHECK(error_of(client.stat("/f")).code == Errc::not_found);
  must(client.make_directory("/d"));
  for (const std::size_t size : {10U, 200000U}) {
    CHECK(error_of(put(client, "/d", seeded_text(size, 1))).code == Errc::is_directory);
    CHECK(error_of(put(client, "/none/f", seeded_text(size, 1))).code == Errc::not_found);
    must(put(client, "/taken", "first"));
    CHECK(error_of(put(client, "/taken", seeded_text(size, 1), {.if_taken = pfs::IfTaken::fail})).code == Errc::exists);
  }
  client = servers.client();
  for (const char* const server : {"s0", "s1", "s2"}) {
    const pfs::Orphans left = must(client.find_orphans(server, false));
    CHECK(left.objects + left.uploading == 0);
  }
}

TEST_CASE_METHOD(FileSystem, "what is past a limit is refused") {
  const std::string name(pfs::max_name_bytes, 'n');
  must(client.make_directory(name));
  CHECK(error_of(client.make_directory(name + "n")).code == Errc::limit);
  CHECK(error_of(client.stat(std::string("a\0b", 3))).code == Errc::limit);
  must(client.make_link("/l", std::string(pfs::max_link_bytes, 't')));
  CHECK(error_of(client.make_link("/m", std::string(pfs::max_link_bytes + 1, 't'))).code == Errc::invalid_argument);
  CHECK(error_of(client.create("/f", {.strip_bytes = 1})).code == Errc::invalid_argument);
  CHECK(error_of(client.create("/f", {.attributes = pfs::Attributes{010000}})).code == Errc::invalid_argument);
  CHECK(error_of(client.remove("/")).code == Errc::is_root);

  pfs::Writer largest = must(client.create("/f"));
  must(largest.skip(pfs::max_file_bytes));
  must(largest.commit());
  CHECK(must(must(client.read("/f")).next()).size == pfs::max_file_bytes);
  pfs::Writer larger = must(client.create("/f"));
  must(larger.skip(pfs::max_file_bytes));
  CHECK(error_of(larger.skip(1)).code == Errc::limit);

  std::string path;
  std::size_t refused = 0;
  pfs::Batch batch = client.batch([&](const auto& outcome) { refused += outcome.error ? 1U : 0U; });
  for (std::size_t depth = 0; depth <= pfs::max_depth; ++depth) batch.make_directory(path += "/d", {0755});
  batch.flush();
  CHECK(refused == 1);
  CHECK(error_of(client.stat(path)).code == Errc::limit);
}

TEST_CASE_METHOD(FileSystem, "links resolve as they do on Linux") {
  must(client.make_directory("/a"));
  must(client.make_directory("/a/b"));
  must(client.make_link("/deep", "a/b"));
  must(client.make_link("/a/up", "../deep/.."));
  must(client.make_link("/a/root", "/"));
  must(client.make_link("/round", "round"));
  CHECK(must(client.resolve("/deep/new")) == "/a/b/new");
  CHECK(must(client.resolve("deep/../up/root/deep")) == "/a/b");
  CHECK(error_of(client.resolve("/round/x")).code == Errc::loop);
  CHECK(error_of(client.read("/deep")).code == Errc::loop);
  CHECK(error_of(client.read("/a")).code == Errc::is_directory);
  CHECK(error_of(client.list("/deep")).code == Errc::not_directory);
}

TEST_CASE_METHOD(FileSystem, "a large directory is made in batches and listed in pages") {
  constexpr std::size_t count = 10000;
  std::size_t heard = 0;
  std::vector<std::string> paths;
  // The keeper's note of its history ends in its count of commits. A count of requests would grow on a slow machine.
  const auto commits = [&] {
    const std::string note = std::filesystem::directory_iterator(folder / "s0/history")->path().filename();
    return std::stoul(note.substr(note.find('-') + 1), nullptr, 16);
  };
  must(client.stat("/"));
  const std::size_t commits_before = commits();
  {
    pfs::Batch batch = client.batch([&](const pfs::Batch::Outcome& outcome) { heard += outcome.error ? 0U : 1U; });
    batch.make_directory("/d", {0755});
    for (std::size_t number = 0; number < count; ++number) {
      pfs::Writer writer = must(batch.create(paths.emplace_back(fmt::format("/d/{:05}", number))));
      must(writer.write(pfs::protocol::bytes_of(paths.back())));
      must(writer.commit());
    }
  }
  CHECK(heard == count + 1);
  CHECK(commits() - commits_before < 10);

  std::vector<std::string> listed;
  std::size_t pages = 0;
  for (std::optional<std::string> after = ""; after; ++pages) {
    const pfs::Page page = must(client.list("/d", *after, pfs::Contents::include));
    for (const pfs::Entry& entry : page.entries) listed.emplace_back(pfs::protocol::text_of(entry.contents));
    after = page.next;
  }
  CHECK((listed == paths));
  CHECK(pages > 2);
  CHECK(std::ranges::count_if(client.stat(paths), [](const auto& entry) { return entry && entry->size == 8; }) ==
        count);
}

TEST_CASE("a batch that replaces many widely striped files is finished, and all their objects go") {
  constexpr std::size_t count = 100;
  const Folder folder;
  const Servers servers(backings_in(folder, 16));
  pfs::Client client = servers.client();
  const auto write_all = [&](const std::string& text) {
    std::size_t heard = 0;
    pfs::Batch batch = client.batch([&](const pfs::Batch::Outcome& outcome) { heard += outcome.error ? 0U : 1U; });
    for (std::size_t number = 0; number < count; ++number) {
      const std::string path = fmt::format("/{}", number);
      pfs::Writer writer = must(batch.create(path, {.strip_bytes = 4096}));
      must(writer.write(pfs::protocol::bytes_of(text + path)));
      must(writer.commit());
    }
    batch.flush();
    CHECK(heard == count);
  };
  write_all(std::string(pfs::max_inline_bytes, 'x'));
  CHECK(objects_in(folder).size() == 16 * count);
  write_all("new");
  wait_until("the objects to go", [&] { return objects_in(folder).empty(); });
  for (std::size_t number = 0; number < count; ++number) {
    const std::string path = fmt::format("/{}", number);
    REQUIRE((must(get(client, path)) == "new" + path));
  }
}

TEST_CASE_METHOD(FileSystem, "an interrupted client fails every call at once") {
  must(put(client, "/f", "x"));
  client.interrupt();
  CHECK(error_of(client.stat("/f")).code == Errc::cancelled);
  CHECK(error_of(put(client, "/f", "y")).code == Errc::cancelled);
}
