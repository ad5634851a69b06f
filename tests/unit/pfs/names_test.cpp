// Hard links, attributes and renames, through libpfs.
#include "servers.hpp"

using namespace test;
using pfs::Errc;

TEST_CASE_METHOD(FileSystem, "a file lives as long as any of its names") {
  const std::string data = seeded_text(GENERATE(100U, 200000U), 1);
  must(put(client, "/a", data));
  must(client.make_directory("/d"));
  must(client.make_hard_link("/d/b", "/a"));
  CHECK(must(client.stat("/a")).links == 2);
  CHECK(must(client.stat("/d/b")).id == must(client.stat("/a")).id);
  CHECK(error_of(client.make_hard_link("/d/b", "/a")).code == Errc::exists);
  CHECK(error_of(client.make_hard_link("/e", "/d")).code == Errc::is_directory);
  CHECK(error_of(client.make_hard_link("/e", "/none")).code == Errc::not_found);

  must(client.rename("/a", "/d/b"));  // As on Linux, this does nothing to two names of one file.
  must(must(client.open_file("/a")).append(pfs::protocol::bytes_of("more")));
  must(put(client, "/a", "another"));
  client = servers.client();
  CHECK(must(client.stat("/d/b")).links == 1);
  CHECK((must(get(client, "/d/b")) == data + "more"));

  must(client.remove("/d/b"));
  wait_until("its objects to go", [&] { return objects_in(folder).empty(); });
}

TEST_CASE_METHOD(FileSystem, "a file has only so many names", "[slow]") {
  must(put(client, "/f", "x"));
  std::vector<Errc> refusals;
  pfs::Batch batch = client.batch([&](const pfs::Batch::Outcome& outcome) {
    if (outcome.error) refusals.push_back(outcome.error->code);
  });
  const pfs::Directory root = pfs::Directory::root();
  for (std::uint32_t count = 0; count < pfs::max_hard_links; ++count) {
    batch.make_hard_link(root, std::to_string(count), root, "f");
  }
  batch.flush();
  CHECK(refusals == std::vector{Errc::limit});
  CHECK(must(client.stat("/f")).links == pfs::max_hard_links);
}

TEST_CASE_METHOD(FileSystem, "a rename can refuse to replace, and directories count their subdirectories") {
  const auto links = [&](const char* path) { return must(client.stat(path)).links; };
  for (const char* const path : {"/a", "/a/x", "/a/y", "/b"}) must(client.make_directory(path));
  must(put(client, "/a/f", "f"));
  must(put(client, "/a/g", "g"));
  CHECK(std::array{links("/"), links("/a"), links("/b")} == std::array{4U, 4U, 2U});

  CHECK(error_of(client.rename("/a/f", "/a/g", pfs::IfTaken::fail)).code == Errc::exists);
  CHECK(error_of(client.rename("/a/x", "/a/y", pfs::IfTaken::fail)).code == Errc::exists);
  CHECK(must(get(client, "/a/f")) + must(get(client, "/a/g")) == "fg");
  must(client.rename("/a/x", "/b/x", pfs::IfTaken::fail));
  CHECK(std::array{links("/a"), links("/b")} == std::array{3U, 3U});
  CHECK(error_of(client.rename("/b", "/b/x/b")).code == Errc::loop);
  must(client.rename("/a/y", "/b/x"));
  CHECK(std::array{links("/a"), links("/b")} == std::array{2U, 3U});
  must(client.remove("/b/x"));
  CHECK(links("/b") == 2);
}

TEST_CASE_METHOD(FileSystem, "attributes change one at a time, and the file's bytes keep their version") {
  must(put(client, "/f", "x", {.attributes = pfs::Attributes{0600, 1, 2, {3, 4}, {5, 6}}}));
  const pfs::Entry before = must(client.stat("/f"));
  servers.calendar.skip(std::chrono::seconds(1));
  must(client.set_attributes("/f", {.mode = 04711, .modified = pfs::Time{-7, 8}}));
  must(must(client.open_file("/f")).set_attributes({.group = 9}));
  CHECK(error_of(client.set_attributes("/f", {.mode = 010000})).code == Errc::invalid_argument);
  CHECK(error_of(client.set_attributes("/f", {.accessed = pfs::Time{0, 1'000'000'000}})).code ==
        Errc::invalid_argument);
  CHECK(error_of(client.set_attributes("/none", {.user = 1})).code == Errc::not_found);

  const pfs::Entry after = must(client.stat("/f"));
  CHECK(pfs::protocol::encode(after.attributes) ==
        pfs::protocol::encode(pfs::Attributes{04711, 1, 9, {3, 4}, {-7, 8}}));
  CHECK((after.changed > before.changed));
  CHECK(after.version == before.version);
}

TEST_CASE_METHOD(FileSystem, "extended attributes belong to the file, and not to its name") {
  using All = std::vector<pfs::ExtendedAttribute>;
  const std::string binary("\0\xff", 2);
  must(put(client, "/f", "x", {.extended_attributes = {{"b", "1"}, {"c", ""}}}));
  must(client.make_hard_link("/g", "/f"));
  must(client.set_extended_attribute("/g", "a", binary, pfs::IfTaken::fail));
  must(client.set_extended_attribute("/g", "b", "2"));
  CHECK(error_of(client.set_extended_attribute("/g", "b", "3", pfs::IfTaken::fail)).code == Errc::exists);
  CHECK((must(client.extended_attributes("/f")) == All{{"a", binary}, {"b", "2"}, {"c", ""}}));

  must(client.remove_extended_attribute("/f", "c"));
  CHECK(error_of(client.remove_extended_attribute("/f", "c")).code == Errc::no_attribute);
  CHECK(must(client.stat("/g")).extended_attributes == 2);
  must(put(client, "/f", "another"));
  CHECK(must(client.extended_attributes("/f")).empty());

  client.batch([](const auto&) {}).set_extended_attributes(pfs::Directory::root(), "g", std::nullopt, {{"z", "9"}});
  CHECK((must(client.extended_attributes("/g")) == All{{"z", "9"}}));
  CHECK(error_of(client.extended_attributes("/none")).code == Errc::not_found);
}

TEST_CASE_METHOD(FileSystem, "extended attributes fit their limits to the byte") {
  const auto set = [&](const std::string& name, std::size_t bytes) {
    const auto outcome = client.set_extended_attribute("/", name, std::string(bytes, 'v'));
    return outcome ? Errc::ok : outcome.error().code;
  };
  const std::string longest(255, 'n');
  CHECK(set("", 0) != Errc::ok);
  CHECK(set(std::string("a\0", 2), 0) != Errc::ok);
  CHECK(set(longest + "n", 0) != Errc::ok);
  CHECK(set("a", pfs::max_extended_value_bytes + 1) == Errc::limit);
  CHECK(set(longest, pfs::max_extended_value_bytes) == Errc::ok);

  const std::size_t rest = pfs::max_extended_bytes - pfs::max_extended_value_bytes - (longest.size() + 8) - (1 + 8);
  CHECK(set("a", rest + 1) == Errc::limit);
  CHECK(set("a", rest) == Errc::ok);
  CHECK(set("a", rest) == Errc::ok);
  CHECK(set("b", 0) == Errc::limit);
  CHECK(must(client.extended_attributes("/")).size() == 2);
  must(client.remove_extended_attribute("/", "a"));
  CHECK(set("b", rest) == Errc::ok);
}
