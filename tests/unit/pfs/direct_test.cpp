// Objects that pass by the page cache, and writes to one object that overlap.
#include <fcntl.h>
#include <sys/stat.h>

#include <base/pages.hpp>
#include <random>
#include <server/data/direct_file.hpp>
#include <server/data/objects.hpp>

#include "model_disk.hpp"
#include "servers.hpp"

using namespace test;
using namespace pfs::protocol;
using pfs::server::direct_page_bytes;
using pfs::server::DirectFile;

namespace {

// Where the folder's file system has no direct I/O, all but the kernel's part is tried all the same.
DirectFile open_direct(const std::string& path) {
  base::Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  REQUIRE(file);
  (void)fcntl(file.get(), F_SETFL, O_DIRECT);
  const int stand_in_for_folder = file.get();
  return {std::move(file), path, stand_in_for_folder};
}

}  // namespace

TEST_CASE("a direct file holds its writes, whatever their order, sizes and place in memory") {
  const std::uint64_t seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const std::string text = seeded_text(seed == 0 ? 5 << 20 : 1 + random() % 400'000, seed);
  std::vector<std::pair<std::size_t, std::size_t>> writes;
  for (std::size_t offset = 0; offset < text.size(); offset += writes.back().second) {
    const std::size_t size =
        std::array<std::size_t, 4>{1 + random() % 100, 4096, 1 + random() % 9000, text.size() / 5 + 1}.at(random() % 4);
    writes.emplace_back(offset, std::min(size, text.size() - offset));
  }
  std::ranges::shuffle(writes, random);

  const Folder folder;
  DirectFile file = open_direct(folder / "f");
  const base::Pages memory = must(base::Pages::map(text.size() + 2 * direct_page_bytes));
  for (const auto& [offset, size] : writes) {
    const Bytes data = memory.bytes().subspan((random() % 2 == 0 ? offset : random()) % direct_page_bytes, size);
    std::memcpy(data.data(), &text[offset], size);
    must(file.write(offset, data));
  }
  must(file.sync());
  CHECK((read_file(folder / "f") == text));

  const std::size_t start = random() % text.size() / direct_page_bytes * direct_page_bytes;
  // A disk refuses memory that is out of line, as one with larger blocks would refuse ours.
  for (const std::size_t shift : {0U, 1U}) {
    const Bytes room = memory.bytes().subspan(shift, text.size() - start);
    must(open_direct(folder / "f").read(start, room));
    CHECK((text_of(room) == text.substr(start)));
  }
  CHECK(error_of(open_direct(folder / "f").read(0, memory.bytes().first(text.size() + 1))).code == pfs::Errc::damaged);
}

TEST_CASE("a direct file takes at most four times the room of its data, and after its sync no more than that needs") {
  const Folder folder;
  DirectFile file = open_direct(folder / "f");
  const std::string text = seeded_text(5 << 20, 1);
  const ConstBytes first = bytes_of(text).first(1 << 20);
  must(file.write(0, first));
  must(file.write(first.size(), bytes_of(text).subspan(first.size())));
  CHECK(must(file.size()) <= 4 * text.size());
  must(file.sync());
  struct stat status{};
  REQUIRE(stat((folder / "f").c_str(), &status) == 0);
  CHECK(std::cmp_less(status.st_blocks * 512, text.size() + first.size()));
}

TEST_CASE("a direct file keeps only so many pages waiting") {
  const Folder folder;
  DirectFile file = open_direct(folder / "f");
  std::size_t count = 0;
  while (file.write(count * 2 * direct_page_bytes, bytes_of("x"))) REQUIRE(++count <= DirectFile::max_waiting_pages);
  CHECK(count >= 2 * max_open_requests);
}

TEST_CASE("large files come back whole from servers that sync, at the first read and the second") {
  const Folder folder;
  pfs::Config config{.servers = {{"s0", "", folder / "s0"}}};
  config.direct_io = GENERATE(true, false);
  std::vector<pfs::server::Backing> backings;
  backings.push_back(must(pfs::server::open_backing(config, config.servers.front())));
  const Servers servers(std::move(backings));
  pfs::Client client = servers.client();
  for (const std::size_t size : {chunk_bytes, chunk_bytes + 1, 9 * chunk_bytes + 5 * block_bytes - 7}) {
    const std::string text = seeded_text(size, size);
    must(put(client, "/f", text));
    for (int reads = 0; reads < 2; ++reads) CHECK((must(get(client, "/f")) == text));
  }
}

TEST_CASE("while a write is under way, its repeat and the seal are put off, and the next write is not") {
  ModelDisk disk;
  const pfs::server::Backing backing = disk.backing();
  pfs::server::Objects objects(*backing.disk, 1);
  must(objects.start());
  const ObjectId id{SegmentId{1}, 1};
  std::vector<std::byte> slots(2 * slot_bytes);
  std::uint64_t digest = 0;
  const auto slot = [&](std::size_t block) { return Bytes(slots).subspan(block * slot_bytes, slot_bytes); };
  for (const std::size_t block : {0U, 1U}) digest += close_slot({id.segment, 0, block}, slot(block));
  const auto write = [&](std::size_t block, const std::function<void()>& meanwhile = {}) {
    return objects.write({}, {id, 0, block, 0, objects.permit(), {slot(block)}}, meanwhile);
  };
  const Seal seal{id, 2 * block_bytes, digest};

  bool has_overlapped = false;
  must(write(0, [&] {
    has_overlapped = true;
    CHECK(error_of(write(0)).code == pfs::Errc::again);
    must(write(1));
    CHECK(error_of(objects.seal(seal)).code == pfs::Errc::again);
  }));
  CHECK(has_overlapped);
  must(write(0));
  must(objects.seal(seal));
  must(objects.verify({id, 0, 2 * block_bytes, 0, 2 * block_bytes}));
}
