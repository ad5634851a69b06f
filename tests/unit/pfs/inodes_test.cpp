// What pfs::Inodes refuses. A kernel stops most of these calls before they reach a mount.
#include <pfs/inodes.hpp>

#include "model_disk.hpp"
#include "servers.hpp"

using namespace test;
using pfs::Errc;

namespace {

/// It has the directory /d, and the file /d/f.
struct ByInodes : FileSystem {
  static constexpr pfs::FileId root = pfs::Inodes::root;

  pfs::Inodes inodes{client};
  pfs::FileId directory = must(inodes.make(root, "d", {pfs::Kind::directory})).entry.id;
  pfs::FileId file = must(inodes.make(directory, "f", {})).entry.id;
};

}  // namespace

TEST_CASE_METHOD(ByInodes, "Inodes refuses what is malformed, and makes nothing of it") {
  for (const std::string& name : {std::string(), std::string("a/b"), std::string(pfs::max_name_bytes + 1, 'x')}) {
    CHECK(error_of(inodes.look({root}, name)).code == Errc::invalid_argument);
    CHECK(error_of(inodes.make(root, name, {})).code == Errc::invalid_argument);
    CHECK(error_of(inodes.link(root, name, {directory, "/f", file})).code == Errc::invalid_argument);
  }
  const pfs::Way no_slash{root, "d"};
  const pfs::Way good{root, "/d"};
  CHECK(error_of(inodes.stat(no_slash)).code == Errc::invalid_argument);
  CHECK(error_of(inodes.open(file, no_slash, {})).code == Errc::invalid_argument);
  CHECK(error_of(inodes.remove(no_slash)).code == Errc::invalid_argument);
  CHECK(error_of(inodes.rename(good, no_slash, pfs::IfTaken::fail)).code == Errc::invalid_argument);
  CHECK(error_of(inodes.make(root, "no-target", {pfs::Kind::link})).code == Errc::invalid_argument);
  CHECK(error_of(inodes.create(root, "pipe", {pfs::Kind::pipe}, {})).code == Errc::invalid_argument);
  CHECK(error_of(inodes.set_attributes(file, {.mode = 0200000}, 5)).code == Errc::invalid_argument);
  CHECK((must(inodes.stat(root)).children == 1 && must(inodes.stat(file)).size == 0));
}

TEST_CASE_METHOD(ByInodes, "a way that has come to lead to another inode is refused, and that one is left alone") {
  must(client.rename("/d", "/old"));
  must(client.make_directory("/d"));
  must(put(client, "/d/f", "another"));
  const pfs::Way way{root, "/d/f", file};
  const pfs::Way aside{root, "/aside"};
  CHECK(error_of(inodes.stat(way)).code == Errc::changed);
  CHECK(error_of(inodes.look({root, "/d", directory}, "f")).code == Errc::changed);
  CHECK(error_of(inodes.look({root, "/missing"}, "f")).code == Errc::changed);
  CHECK(error_of(inodes.open(file, way, {})).code == Errc::changed);
  CHECK(error_of(inodes.link(root, "link", way)).code == Errc::changed);
  CHECK(error_of(inodes.rename(way, aside, pfs::IfTaken::fail)).code == Errc::changed);
  CHECK(error_of(inodes.remove(way)).code == Errc::changed);
  CHECK(must(get(client, "/d/f")) == "another");
  CHECK(must(inodes.look({directory}, "f")).entry.value().id == file);
}

TEST_CASE_METHOD(ByInodes, "Inodes refuses an inode of the wrong kind, or one that is gone") {
  CHECK(error_of(inodes.list(file, "", 1)).code == Errc::not_directory);
  CHECK(error_of(inodes.make(file, "below", {})).code == Errc::not_directory);
  CHECK(error_of(inodes.open(directory, {}, {})).code == Errc::invalid_argument);
  CHECK(error_of(inodes.set_attributes(directory, {}, 0)).code == Errc::invalid_argument);
  CHECK(error_of(inodes.link(root, "link", {root, "/d", directory})).code == Errc::is_directory);
  CHECK(error_of(inodes.create(directory, "f", {}, {})).code == Errc::exists);

  must(inodes.remove({directory, "/f"}));
  must(inodes.remove({root, "/d"}));
  CHECK(error_of(inodes.stat(directory)).code == Errc::not_found);
  CHECK(error_of(inodes.list(directory, "", 1)).code == Errc::not_found);
  CHECK(error_of(inodes.create(directory, "f", {}, {})).code == Errc::not_found);
  CHECK(error_of(inodes.extended_attributes(directory)).code == Errc::not_found);
  CHECK(error_of(inodes.set_attributes(directory, {.mode = 0700})).code == Errc::not_found);
}

TEST_CASE_METHOD(ByInodes, "a page has as many names as were asked for, and at least one") {
  for (const char* const name : {"g", "h"}) must(inodes.make(directory, name, {}));
  CHECK(must(inodes.list(directory, "", 0)).entries.size() == 1);
  CHECK(must(inodes.list(directory, "", 2)).entries.size() == 2);
  CHECK(must(inodes.list(directory, "", SIZE_MAX)).entries.size() == 3);
}

TEST_CASE("the servers' inodes add up, and have no limit if those of one have none") {
  std::array<ModelDisk, 2> disks;
  disks[0].inodes = 1000;
  disks[1].inodes = GENERATE(0U, 500U);
  std::vector<pfs::server::Backing> backings;
  backings.reserve(disks.size());
  for (ModelDisk& disk : disks) backings.push_back(disk.backing());
  const Servers servers(std::move(backings));
  pfs::Client client = servers.client();
  pfs::Inodes inodes(client);
  wait_until("both to count", [&] { return must(inodes.space()).total_bytes > disks[0].capacity_bytes; });
  const pfs::Space space = must(inodes.space());
  CHECK(space.total_inodes == (disks[1].inodes == 0 ? 0 : 1500));
  CHECK(space.available_inodes == space.total_inodes);
}
