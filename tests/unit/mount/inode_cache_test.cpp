#include <catch2/catch.hpp>
#include <mount/inode_cache.hpp>

using namespace pfs;
using namespace pfs::mount;
using namespace std::chrono_literals;

namespace {

const Instant start = Instant{} + 1h;

Entry inode(std::uint64_t id, Kind kind = Kind::file, std::uint64_t size = 0) { return {"", kind, FileId{id}, size}; }

}  // namespace

TEST_CASE("the way to an inode has the names that the kernel may still believe") {
  InodeCache cache(10);
  cache.tell(Inodes::root, "a", inode(2, Kind::directory), start);
  cache.tell(FileId{2}, "b", inode(3, Kind::directory), start + 10s);
  cache.tell(FileId{3}, "f", inode(4), start + 10s);
  const Way way = cache.way_to(FileId{4}, start + 10s).value();
  CHECK((way.start == FileId{2} && way.path == "/b/f" && way.only == FileId{4}));
  CHECK(cache.shown(FileId{4}) == "/a/b/f");
}

TEST_CASE("an inode whose name was pushed out while the kernel believed it has no way") {
  InodeCache cache(2);
  for (std::uint64_t id = 2; id < 5; ++id) cache.tell(Inodes::root, std::to_string(id), inode(id), start);
  CHECK_FALSE(cache.way_to(FileId{2}, start).has_value());
  CHECK(cache.way_to(FileId{2}, start + 2s).value().path.empty());
  CHECK(cache.way_to(FileId{4}, start).value().path == "/4");
}

TEST_CASE("names that lead in a circle give a way within the limits") {
  InodeCache cache(10);
  const std::string name(GENERATE(1U, 255U), 'x');
  cache.tell(FileId{3}, name, inode(2, Kind::directory), start);
  cache.tell(FileId{2}, name, inode(3, Kind::directory), start);
  const std::string path = cache.way_to(FileId{2}, start).value().path;
  CHECK((path.size() + 1 + max_name_bytes <= max_path_bytes &&
         std::ranges::count(path, '/') < std::ptrdiff_t{max_depth}));
  CHECK(cache.shown(FileId{2}).starts_with("/.../"));
  cache.doubt_way_to(FileId{2});
  CHECK_FALSE(cache.way_to(FileId{2}, start).has_value());
  CHECK(cache.way_to(FileId{2}, start + 3s).value().path.empty());
}

TEST_CASE("an answer that a write has overtaken does not shrink the file") {
  InodeCache cache(10);
  cache.note_write(FileId{2}, 100, start + 1ms);
  cache.tell(inode(2, Kind::file, 10), start);
  CHECK((cache.find(FileId{2}).value().status.size == 100 && cache.find(FileId{2}).value().is_outdated));
  cache.tell(inode(2, Kind::file, 10), start + 2ms);
  CHECK((cache.find(FileId{2}).value().status.size == 10 && !cache.find(FileId{2}).value().is_outdated));
}
